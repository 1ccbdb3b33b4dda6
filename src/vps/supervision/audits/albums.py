"""The pictures of a training pool or a benchmark, whatever form it has."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from vps.errors import InputError
from vps.evaluation.folder import RunFolder
from vps.images import Source
from vps.models.local.lineage import Lineage, read_lineage
from vps.supervision.copies import Gallery
from vps.supervision.examples import SPLITS, TILES, read_examples, read_tiles
from vps.supervision.manifest import MANIFEST
from vps.tasks import Task, folder_tasks, load_tasks
from vps.tasks.layouts import layout_of
from vps.tasks.loading import IMAGE_SUFFIXES, TABLE_SUFFIXES, locate

log = logging.getLogger(__name__)


class Entry(NamedTuple):
    """A row, and the picture that it shows."""

    id: str
    image: str  # its path, or else the id of the first row that embeds it
    key: str  # in the Gallery


class Album(NamedTuple):
    name: str
    entries: list[Entry]


def read_album(source: str | Path, gallery: Gallery) -> Album:
    """Tasks, an image or a folder of them, a corpus, a run, or all that a checkpoint has seen."""
    name, path = str(source), locate(source)
    folder = path if path.is_dir() else path.parent
    if lineage := lineage_of(path):
        return exposure(name, lineage, gallery)
    if path.is_dir() and RunFolder(path).episodes.path.exists():
        return run_album(name, RunFolder(path), gallery)
    tables = [folder / table for table in (TILES, *(f"{split}.parquet" for split in SPLITS))]
    if (folder / MANIFEST).exists() and (
        own := [table for table in tables if table.exists() and path in (folder, table)]
    ):
        rows = (r for t in own for r in (read_tiles(t) if t.name == TILES else read_examples(t)))
        return Album(name, [_entry(row.id, s, gallery) for row in rows for s in row.sources])
    entries, embedded = [], dict[str, str]()
    for task in _tasks(path):
        key = gallery.add(task.image, f"task {task.id!r} of {name}")
        has_file = isinstance(task.image, Path)
        image = str(task.image) if has_file else embedded.setdefault(key, f"task {task.id}")
        entries.append(Entry(task.id, image, key))
    return Album(name, entries)


def lineage_of(path: Path) -> Lineage | None:
    """A reader's own adapter lies in a folder of its checkpoint."""
    if not path.is_dir():
        return None
    if lineage := read_lineage(path):
        return lineage
    above = read_lineage(path.absolute().parent)
    return above if above and above.per_role and path.name == "reader" else None


def exposure(name: str, lineage: Lineage, gallery: Gallery) -> Album:
    """What either role was trained on, in this stage and every earlier one."""
    sources = {source.sha256: source for pool in lineage.all_pools() for source in pool.sources}
    return Album(name, [_entry(s.name, s, gallery) for s in sources.values()])


def run_album(name: str, run: RunFolder, gallery: Gallery) -> Album:
    entries = {}
    for line in run.episodes:
        source = line.episode.sources[0]
        if not Path(source.path or "").is_file() and run.copy_for(line).is_file():
            source = source.model_copy(update={"path": str(run.copy_for(line))})
        entries[line.id] = _entry(line.id, source, gallery)
    return Album(name, list(entries.values()))


def _entry(row: str, source: Source, gallery: Gallery) -> Entry:
    if not gallery.finds(source):
        raise InputError(
            f"The picture {source.path or source.name} is gone or has changed; "
            "put it back, or add the folder that now holds it with --pool."
        )
    return Entry(row, source.path or source.name, source.sha256)


def _tasks(path: Path) -> Iterable[Task]:
    if path.is_file() and path.suffix.lower() in IMAGE_SUFFIXES:
        return [Task(id=path.name, image=path, question="")]
    try:
        return load_tasks(path)
    except InputError as error:
        if not path.is_dir() or any(map(_is_task_table, path.iterdir())):
            raise
        try:
            images = folder_tasks(path, "")
        except InputError:
            raise InputError(f"{error} Nor does the folder hold images.") from None
    log.info("Taking all %d images in %s.", len(images), path)
    return images


def _is_task_table(file: Path) -> bool:
    try:
        return file.suffix.lower() in TABLE_SUFFIXES and bool(layout_of(file))
    except InputError:
        return file.stem == "tasks"
