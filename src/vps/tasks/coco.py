"""COCO-style detection labels, and the photos that they name."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from vps.errors import InputError
from vps.geometry import Box, Size
from vps.tasks.tables import as_truth


class Label(NamedTuple):
    name: str
    box: Box
    crowd: bool  # the box holds several


class Photo(NamedTuple):
    name: str  # as the labels call it
    path: Path | None  # None if it is not among the files
    size: Size
    labels: list[Label]


def is_coco(file: Path) -> bool:
    """Goes by its keys without parsing it, so that a damaged one is reported as what it is."""
    try:
        text = file.read_bytes() if file.suffix.lower() == ".json" else b""
    except OSError:
        return False
    return b'"annotations"' in text and b'"images"' in text and b'"question"' not in text


def read_coco(file: Path, files: Iterable[Path]) -> list[Photo]:
    """A photo is the one of `files` whose path ends in its name."""
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in files:
        by_name[path.name.lower()].append(path)
    try:
        coco = json.loads(file.read_bytes())
        names = {str(kind["id"]): _name(kind["name"]) for kind in coco["categories"]}
        labels: dict[str, list[Label]] = {str(image["id"]): [] for image in coco["images"]}
        if len(labels) < len(coco["images"]):
            raise InputError(f"{file} gives two images one id; number them again.")
        for number, label in enumerate(coco["annotations"], 1):
            kind, image = str(label["category_id"]), str(label["image_id"])
            if image not in labels:  # a subset that was cut from the images alone
                continue
            if kind not in names:
                raise InputError(f"{file}, annotation {number}: no category has the id {kind}.")
            if (box := _box(label.get("bbox"))) is None:
                raise InputError(f"{file}, annotation {number}: bbox is not [x, y, width, height].")
            labels[image].append(Label(names[kind], box, bool(as_truth(label.get("iscrowd")))))
        return [
            Photo(
                name := image["file_name"].replace("\\", "/"),
                _find(file, name, by_name),
                Size(int(float(image["width"])), int(float(image["height"]))),
                labels[str(image["id"])],
            )
            for image in coco["images"]
        ]
    except KeyError as error:
        raise InputError(f"Cannot read {file} as COCO object labels: {error} is missing.") from None
    except (OSError, ValueError, TypeError, AttributeError, OverflowError) as error:
        raise InputError(f"Cannot read {file} as COCO object labels: {error}.") from None


def _box(cell: Any) -> Box | None:
    try:
        x, y, width, height = map(float, cell)
        return Box.around(x, y, x + width, y + height) if min(width, height) >= 0 else None
    except (TypeError, ValueError, OverflowError):
        return None


def _name(cell: object) -> str:
    if not isinstance(cell, str | int):
        raise ValueError("a category has no name")
    return " ".join(str(cell).replace("\0", "").split())


def _find(file: Path, name: str, by_name: dict[str, list[Path]]) -> Path | None:
    """The files that agree with most of the name's end, since it may be another machine's path."""
    parts = Path(name.lower()).parts
    found = by_name.get(parts[-1], []) if parts else []
    for length in range(2, len(parts) + 1):
        closer = [p for p in found if Path(str(p).lower()).parts[-length:] == parts[-length:]]
        if not closer and not Path(name).is_absolute() and ":" not in parts[0]:
            return None
        found = closer or found
    if len(found) > 1:
        found = [path for path in found if path.name == Path(name).name] or found
    if len(found) > 1:
        raise InputError(
            f"{file} may mean {found[0]} or {found[1]}; name the folder of its photos."
        )
    return found[0] if found else None
