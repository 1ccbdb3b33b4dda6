"""The files that a run's paths stand for. What cannot be listed is told, never skipped."""

import logging
import mimetypes
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from vps.errors import InputError
from vps.evaluation.unfinished import UNFINISHED
from vps.finding.folder import CROPS, JOURNAL
from vps.finding.records import Unread
from vps.images.inputs import legible
from vps.tasks.loading import IMAGE_SUFFIXES

log = logging.getLogger(__name__)

# Pictures too, so a folder that holds them was not wholly seen unless they open.
_RAW_SUFFIXES = {".dng", ".raw", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".rw2", ".raf", ".jxl"}


class File(NamedTuple):
    name: str  # as the user would write it
    path: Path  # with every link followed

    @property
    def stamp(self) -> str:
        """Changes when the file does."""
        try:
            status = self.path.stat()
        except OSError:
            return ""
        return f"{status.st_size} {status.st_mtime_ns}"


def list_files(
    paths: Iterable[str | Path], allowed: Callable[[Path], bool]
) -> tuple[list[File], list[Unread]]:
    """Each file once, however many paths and links lead to it."""
    files: list[File] = []
    unread: list[Unread] = []
    seen: set[Path] = set()
    others: Counter[str] = Counter()

    def visit(given: Path) -> None:
        name = legible(given)
        path = Path(os.path.realpath(given))
        if path in seen:
            return
        seen.add(path)
        try:
            if not allowed(path):
                unread.append(Unread(file=name, reason="It leads outside the allowed folders."))
            elif path.is_dir():
                for entry in _worth_opening(given, others):
                    visit(entry)
            elif path.is_file():
                files.append(File(name, path))
            else:
                unread.append(Unread(file=name, reason="It is no file, or a link to nothing."))
        except OSError as error:
            unread.append(Unread(file=name, reason=f"It cannot be read: {error.strerror}."))

    given = [Path(path).expanduser() for path in paths]
    for path in given:
        if not os.path.lexists(path):
            raise InputError(f"There is no file or folder {path}; check the path.")
        visit(path)
    if not files and not unread:
        raise InputError(f"There is no image or PDF in {', '.join(map(str, given)) or 'no path'}.")
    if others:
        kinds = ", ".join(f"{count} {suffix}" for suffix, count in others.most_common(5))
        log.info("Passed over, as not named like an image or a PDF: %s.", kinds)
    return files, unread


def _worth_opening(folder: Path, others: Counter[str]) -> Iterator[Path]:
    is_run = (folder / JOURNAL).exists()
    for entry in sorted(folder.iterdir()):
        if entry.name.startswith(".") or (is_run and entry.name in (CROPS, UNFINISHED)):
            continue
        suffix = entry.suffix.lower()
        is_picture = (mimetypes.guess_type(entry.name)[0] or "").startswith("image/")
        if is_picture or suffix in IMAGE_SUFFIXES or suffix in _RAW_SUFFIXES or not entry.is_file():
            yield entry
        elif not is_run:
            others[suffix or "without a suffix"] += 1
