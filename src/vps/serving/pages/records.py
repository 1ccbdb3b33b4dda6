"""Reads what `vps view` shows: a run folder, or a trace, which is a run of one Episode."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import BaseModel, ValidationError

from vps.errors import InputError
from vps.evaluation.folder import RunFolder
from vps.evaluation.lines import Line
from vps.images import Source
from vps.search.episode import Episode, Status
from vps.storage import Journal
from vps.tasks.task import Score, Task

LISTED_CHARACTERS = 300


class _Sources(BaseModel):
    sources: list[Source]


class _Heading(BaseModel):
    """The part of a Line that a list needs, which is far quicker to read than the whole."""

    id: str
    replicate: int
    answer: str | None
    status: Status
    score: Score | None = None
    position: int
    task: Task
    episode: _Sources


@dataclass(frozen=True)
class Entry:
    """One Episode in a list."""

    id: str
    replicate: int
    question: str
    image: str  # its hash
    answer: str | None
    status: Status
    correct: bool | None = None
    category: str | None = None
    place: int = 0  # where its run can find it


@dataclass(frozen=True)
class Run:
    name: str
    entries: list[Entry]
    read: Callable[[int], tuple[Episode, Task | None]]  # by an entry's place
    folders: list[Path]  # where pictures that have moved may lie
    is_trace: bool = False
    missing: int = 0  # episodes that were planned and are not there


def read_run(path: Path) -> Run:
    path = path.expanduser()
    if path.name in ("episodes.jsonl", "report.html") and path.with_name("config.json").exists():
        path = path.parent
    return _folder(RunFolder(path)) if path.is_dir() else _trace(path)


def _trace(path: Path) -> Run:
    try:
        episode = Episode.model_validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); check the path.") from None
    except ValidationError:
        raise InputError(
            f"{path} is not a trace of this version of vps; name a run folder, or a file that "
            "vps ask --trace wrote."
        ) from None
    outcome, image = episode.outcome, episode.sources[0].sha256
    question = episode.question[:LISTED_CHARACTERS]
    entry = Entry(path.stem, 1, question, image, outcome.answer, outcome.status)
    return Run(path.name, [entry], lambda _: (episode, None), [path.parent], is_trace=True)


def _folder(folder: RunFolder) -> Run:
    config, journal = folder.read_config(), folder.episodes.path
    if not journal.exists():
        raise InputError(f"{folder.path} holds no episodes yet.")
    # Kept open: scoring and resuming replace the file, and the places are in this one.
    file = journal.open("rb")
    headings = zip(Journal(journal, _Heading), _places(file), strict=False)
    ordered = sorted(
        ((heading.position, heading.replicate), place, _entry(heading, place))
        for heading, place in headings
    )
    if not ordered:
        raise InputError(f"{folder.path} holds no episodes yet.")

    def read(place: int) -> tuple[Episode, Task]:
        file.seek(place)
        try:
            line = Line.model_validate_json(file.readline().decode("utf-8-sig"))
        except ValueError:
            raise InputError(f"This episode is damaged in {journal}.") from None
        source = line.episode.sources[0]
        if not source.path:  # it came as bytes, and was saved in the run folder
            line.episode.sources[0] = source.model_copy(update={"path": str(line.task.image)})
        return line.episode, line.task

    entries = [entry for *_, entry in ordered]
    missing = max(0, config.planned - len(entries))
    folders = [folder.images, folder.path]
    return Run(folder.path.resolve().name, entries, read, folders, missing=missing)


def _places(file: BinaryIO) -> Iterator[int]:
    place = 0
    for line in file:
        if line.strip():
            yield place
        place += len(line)


def _entry(heading: _Heading, place: int) -> Entry:
    return Entry(
        id=heading.id,
        replicate=heading.replicate,
        question=heading.task.question[:LISTED_CHARACTERS],
        image=heading.episode.sources[0].sha256,
        answer=heading.answer and heading.answer[:LISTED_CHARACTERS],
        status=heading.status,
        correct=heading.score.correct if heading.score else None,
        category=heading.task.category,
        place=place,
    )


def pair(a: Run, b: Run) -> list[tuple[Entry, ...]]:
    """The episodes of two runs that ask the same question of the same image."""
    if a.is_trace and b.is_trace:
        return [(a.entries[0], b.entries[0])]

    def key(entry: Entry) -> tuple[Any, ...]:
        name = None if a.is_trace or b.is_trace else entry.id
        return name, entry.replicate, entry.question, entry.image

    others = {key(entry): entry for entry in b.entries}
    pairs = [(entry, others[key(entry)]) for entry in a.entries if key(entry) in others]
    if not pairs:
        raise InputError(f"{a.name} and {b.name} have no question in common; view each alone.")
    return [*pairs]
