"""ZwZ-RL-VQA: questions that were written for a red box, on the clean photos without it."""

import io
import logging
import re
import shutil
import tarfile
from collections import defaultdict
from collections.abc import Collection
from contextlib import closing
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from vps.errors import InputError
from vps.geometry import Box
from vps.storage import digest, drafting, writing
from vps.supervision.manifest import Dropped
from vps.supervision.sources.drafts import NO_IMAGE, Drafts
from vps.tasks import Row, Task, read_rows
from vps.tasks.fields import listed, read_boxes
from vps.tasks.layouts import question_fields

log = logging.getLogger(__name__)

_FOLDER = "original_images"
_COLUMNS = [_FOLDER, "problem", "answer"]
_HINT = re.compile(r"Only focus on the objects inside the red bounding box[^.\n]*\.?", re.I)
_MENTIONS_BOX = re.compile(r"\bbounding box|\b(?:in|inside|within|by) the red box\b", re.I)


def is_zwz(table: Path) -> bool:
    try:
        with closing(read_rows(table)) as rows:
            return any(row.values.keys() >= set(_COLUMNS) for row in islice(rows, 5))
    except InputError:
        return False


def zwz_drafts(table: Path, images: Path | None, unpack_to: Path, limit: int | None) -> Drafts:
    """Photos are taken from `images`, from beside the table, or else from its archive."""
    dropped: list[Dropped] = []
    askings: dict[str, list[Task]] = defaultdict(list)  # of one question about one photo
    for number, row in enumerate(read_rows(table), 1):
        if limit and number > limit:
            break
        if isinstance(read := _read(row, f"row {number}"), Dropped):
            dropped.append(read)
        else:
            askings[read.id].append(read)
    tasks = []
    for first, *others in askings.values():
        if any(_gold(other) != _gold(first) for other in others):
            reason = "without its box, the question fits several objects"
            dropped += [Dropped(id=first.id, reason=reason)] * (1 + len(others))
        else:
            dropped += [Dropped(id=first.id, reason="it repeats a row")] * len(others)
            tasks.append(first)
    folders = [images / _FOLDER, images] if images else [table.parent / _FOLDER, table.parent]
    paths = {name: _find(folders, name) for name in {str(task.group) for task in tasks}}
    missing = {name for name, path in paths.items() if path is None}
    if missing and (parts := sorted((table.parent / _FOLDER).glob("*.tar*"))):
        _unpack(parts, missing, unpack_to)
        paths |= {name: _find([unpack_to], name) for name in missing}
    if tasks and not any(paths.values()):
        raise InputError(f"The photos of {table} are not in {folders[0]}; give --images.")
    dropped += [Dropped(id=t.id, reason=NO_IMAGE) for t in tasks if not paths[str(t.group)]]
    found = [t.model_copy(update={"image": p}) for t in tasks if (p := paths[str(t.group)])]
    return Drafts("zwz", lambda: found, dropped)


def _read(row: Row, place: str) -> Task | Dropped:
    try:
        boxes = read_boxes(row, "bbox")
    except InputError:
        boxes = []
    try:
        if missing := [name for name in _COLUMNS if name not in row.values]:
            raise row.error(f"{missing[0]} is empty")
        name, *others = (str(name).replace("\\", "/") for name in listed(row, _FOLDER) or [""])
        if others:
            raise row.error("it has several images, and a task takes one")
        problem = re.sub(r"\n{3,}", "\n\n", _HINT.sub("", row.text("problem") or ""))
        fields = question_fields(row, problem, row.text("answer"))
    except InputError as error:
        return Dropped(id=place, reason="the row is malformed", detail=str(error))
    if not boxes:
        return Dropped(id=place, reason="its box is empty")
    if _MENTIONS_BOX.search(fields["question"]):
        return Dropped(id=place, reason="the question speaks of the drawn box")
    name = name.removeprefix(f"{_FOLDER}/")
    # By content, so that a row has one id in both of the set's tables.
    key = digest(name, fields["question"], sorted(fields["options"]))[:16]
    return Task(id=f"zwz-{key}", image=Path(name), boxes=boxes, group=name, **fields)


def _gold(task: Task) -> tuple[list[Box], list[str]]:
    return task.boxes, sorted(task.right_options.values() or (task.answer or "").split(","))


def _find(folders: list[Path], name: str) -> Path | None:
    # Not `find_file`: it would list a folder of 70,000 photos for each that is missing.
    return next((path for folder in folders if (path := folder / name).is_file()), None)


def _unpack(parts: list[Path], names: Collection[str], folder: Path) -> None:
    """Only the photos that rows name, in one pass over the archive's parts."""
    wanted = {name for name in names if not (folder / name).is_file()}
    if not wanted:
        return
    log.info("Unpacking %d photos from %s.", len(wanted), parts[0].parent)
    try:
        with (
            writing(folder),
            _Joined(parts) as joined,
            tarfile.open(None, "r|*", joined) as archive,
        ):
            for member in archive:
                steps = PurePosixPath(member.name.lstrip("/")).parts
                endings = ("/".join(steps[start:]) for start in range(len(steps)))
                name = next((ending for ending in endings if ending in wanted), None)
                if name and member.isfile() and ".." not in steps:
                    with drafting(folder / name) as draft, draft.open("wb") as file:
                        shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file)
                    wanted.remove(name)
                if not wanted:
                    break
    except (tarfile.TarError, EOFError) as error:
        raise InputError(
            f"The archive in {parts[0].parent} is damaged or lacks a part ({error}); "
            "download it again."
        ) from None


class _Joined(io.RawIOBase):
    """Files read as one."""

    def __init__(self, parts: list[Path]) -> None:
        self._parts = iter(parts)
        self._file = next(self._parts).open("rb")

    def readinto(self, buffer: Any) -> int:
        while not (count := self._file.readinto(buffer)) and (part := next(self._parts, None)):
            self._file.close()
            self._file = part.open("rb")
        return count

    def close(self) -> None:
        self._file.close()
        super().close()
