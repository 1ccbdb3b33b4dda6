"""Finds the tasks that a file, a folder or a hub name stands for, and checks them whole."""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from vps.errors import InputError
from vps.tasks import hub
from vps.tasks.layouts import Rows, layout_of, vstar_categories, vstar_folder
from vps.tasks.task import Task, shuffled

log = logging.getLogger(__name__)

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".webp", ".gif", ".bmp", ".pdf"}
    | {".tif", ".tiff", ".svs", ".heic", ".heif", ".avif", ".jp2", ".j2k"}
)
# Where a folder keeps its tasks, likeliest first. The files that one pattern finds are parts of
# one set if they are marked so, and otherwise a choice for the user.
_TABLES = {
    "tasks.*": False,
    "test_questions.jsonl": False,
    "TIR-Bench.json": False,
    "val.json": False,
    "VisualProbe_[EMH]*/val.json": True,
    "data/test*.parquet": True,
    "test*.parquet": True,
    "hr_bench_*.parquet": False,
    "*.*": False,
}
TABLE_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")


@dataclass(frozen=True)
class TaskSet:
    """Tasks that have been checked. Each iteration reads them again, one at a time."""

    format: str  # tasks, images, vstar, hr-bench, zoombench, tir-bench or visualprobe
    seed: int | None  # what the options were shuffled by; None where they keep their order
    count: int
    unanswered: int  # how many have no gold answer
    read: Callable[[], Iterable[Task]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Task]:
        return iter(self.read())


def load_tasks(source: str | Path, *, seed: int = 0) -> TaskSet:
    """The tasks of a table, a benchmark's folder or a hub name. A bad row raises InputError."""
    path = locate(source)
    if path.is_dir() and _is_vstar_without_table(path):
        return replace(_checked(source, "vstar", seed, lambda: vstar_folder(path, seed)), seed=seed)
    files = _tables_in(path) if path.is_dir() else [path]
    layout = layout_of(files[0])
    return _checked(source, layout.name, seed, lambda: chain.from_iterable(map(layout.read, files)))


def locate(source: str | Path) -> Path:
    """The file or folder itself, or what a hub name stands for once it is fetched."""
    path = Path(source).expanduser()
    if not path.exists() and hub.is_hub_name(str(source)):
        path = hub.download(str(source))
    if not path.exists():
        raise InputError(f"There is no file or folder {source}.")
    return path.absolute()  # not resolved: the hub's cache is links into a folder of blobs


def folder_tasks(folder: str | Path, question: str) -> TaskSet:
    """One question for every image in `folder` and below it. An id is the image's path there."""
    folder = Path(folder).expanduser().absolute()
    names = images_in(folder)

    def read() -> Iterator[Task]:
        return (Task(id=name, image=folder / name, question=question, group=name) for name in names)

    return TaskSet("images", None, len(names), len(names), read)


def images_in(folder: Path) -> list[str]:
    """The images in `folder` and below it that are not hidden, as sorted relative paths."""
    names = sorted(
        name.as_posix()
        for name in (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
        if name.suffix.lower() in IMAGE_SUFFIXES and not any(p[0] == "." for p in name.parts)
    )
    if not names:
        raise InputError(f"{folder} is not a folder with images in it.")
    return names


def _is_vstar_without_table(folder: Path) -> bool:
    has_labels = any(any(part.glob("*.json")) for part in vstar_categories(folder))
    return has_labels and not (folder / "test_questions.jsonl").exists()


def _tables_in(folder: Path) -> list[Path]:
    for pattern, are_parts in _TABLES.items():
        files = sorted(
            path
            for path in folder.glob(pattern)
            if path.suffix.lower() in TABLE_SUFFIXES and not path.name.startswith(".")
        )
        if len(files) > 1 and not are_parts:
            names = ", ".join(file.name for file in files[:5])
            raise InputError(f"{folder} holds several tables ({names}); name the one you mean.")
        if files:
            return files
    raise InputError(
        f"{folder} holds no table of tasks; to ask one question of every image in it, "
        "use vps batch with --question."
    )


def _checked(source: object, name: str, seed: int, read: Callable[[], Rows]) -> TaskSet:
    ids: set[str] = set()
    unanswered = choices = first_is_right = 0
    for row, task in read():
        if task.id in ids:
            earlier = next(other.place for other, same in read() if same.id == task.id)
            raise row.error(f"the id {task.id!r} is already that of {earlier}")
        ids.add(task.id)
        unanswered += task.answer is None
        choices += bool(task.options)
        first_is_right += bool(task.options) and task.answer == "A"
    if not ids:
        raise InputError(f"{source} holds no tasks.")
    tasks = TaskSet(name, None, len(ids), unanswered, lambda: (task for _, task in read()))
    if first_is_right == choices >= 10:
        log.info(
            "The right option is always A in %s, so options are shuffled (seed %d).", source, seed
        )
        return replace(tasks, seed=seed, read=lambda: (shuffled(task, seed) for task in tasks))
    return tasks
