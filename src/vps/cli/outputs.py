"""Files that a command writes, checked before any work is spent on them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from vps.errors import InputError, writing

if TYPE_CHECKING:
    from vps.api import Result

PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def check_outputs(picture: Path | None, *others: Path | None, source: Path | None = None) -> None:
    if picture and picture.suffix.lower() not in PICTURE_SUFFIXES:
        raise InputError(f"The name {picture} should end in one of {', '.join(PICTURE_SUFFIXES)}.")
    taken = [source] if source else []
    for file in filter(None, (picture, *others)):
        if file.is_dir() or not file.parent.is_dir() or not os.access(file.parent, os.W_OK):
            raise InputError(f"Cannot write {file}: name a file in a folder that you can write to.")
        if any(_same(file, other) for other in taken):
            raise InputError(f"Writing {file} would overwrite the image or another output.")
        taken.append(file)


def save_annotated(result: "Result", file: Path) -> None:
    with writing(file):
        result.annotate().save(file, quality=90)


def _same(file: Path, other: Path) -> bool:
    try:
        return file.samefile(other)
    except OSError:
        return os.path.realpath(file) == os.path.realpath(other)
