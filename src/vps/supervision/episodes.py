"""Episodes to make data from. They are an ordinary run folder, so none is ever paid for twice."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from pydantic import BaseModel, ValidationError

from vps.errors import InputError, VpsError
from vps.evaluation.answering import OnProgress
from vps.evaluation.config import Config, Plan
from vps.evaluation.evaluating import run
from vps.evaluation.folder import RunFolder
from vps.evaluation.lines import Line, content_of
from vps.search import Agent
from vps.supervision.manifest import Setup
from vps.supervision.steps import claimed
from vps.tasks import Task, TaskSet

EPISODES = "episodes"  # the run folder, within a step's folder


def roll_out(
    source: str | Path,
    tasks: TaskSet,
    ids: set[str],
    out: Path,
    setup: Setup,
    agent: Agent,
    plan: Plan,
    on_progress: OnProgress,
) -> None:
    """Runs the tasks named by `ids`. Those of one image go together, to share its features."""
    in_files: defaultdict[Path, list[Task]] = defaultdict(list)
    for task in tasks:
        if task.id in ids and isinstance(task.image, Path):
            in_files[task.image].append(task)

    def read() -> Iterator[Task]:
        yield from chain.from_iterable(in_files.values())
        yield from (task for task in tasks if task.id in ids and isinstance(task.image, bytes))

    with claimed(out, setup):  # before any model is paid
        if ids:
            chosen = replace(tasks, count=len(ids), unanswered=0, read=read)
            run(source, chosen, out / EPISODES, agent, plan, on_progress)


def held_run(path: Path) -> tuple[Path, Config]:
    """The scored run that `path` is, or that the step at `path` made."""
    folder = path / EPISODES if (path / EPISODES).is_dir() else path
    config = RunFolder(folder).read_config()
    if not config.scorer or config.plan.circular:
        raise InputError(f"{folder} is unscored or circular; name a plain run of vps eval.")
    return folder, config


class _Named(BaseModel):
    id: str


class Stored:
    """Finds a task's episodes in a run folder, and keeps none in memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = RunFolder(folder)
        self._setbacks = {setback.id: setback.reason for setback in self._folder.setbacks}
        self._places: defaultdict[str, list[int]] = defaultdict(list)
        self._digests: defaultdict[str, bytes] = defaultdict(bytes)
        if (path := self._folder.episodes.path).exists():
            with path.open("rb") as file:
                for text in file:
                    with suppress(ValidationError):  # a line that a kill cut short
                        name = _Named.model_validate_json(text).id
                        self._places[name].append(file.tell() - len(text))
                        self._digests[name] = hashlib.sha256(self._digests[name] + text).digest()

    def digest(self, task: Task) -> bytes:
        """Changes if the task is run or scored again."""
        return self._digests.get(task.id, b"")

    def of(self, task: Task, image_sha256: str, count: int) -> list[Line]:
        """The first `count`, scored against this very task. Raises VpsError if any is missing."""
        lines = []
        for place in self._places.get(task.id, ()):
            with self._folder.episodes.path.open("rb") as file, suppress(ValidationError):
                file.seek(place)
                lines.append(Line.model_validate_json(file.readline()))
        asked = content_of(task, image_sha256), task.answer
        lines = [line for line in lines if line.score and (line.content, line.task.answer) == asked]
        if len(lines) < count:
            lack = f"{self._folder.path} has {len(lines)} of {count} scored episodes of this task."
            raise VpsError(self._setbacks.get(task.id, lack))
        return sorted(lines, key=lambda line: line.replicate)[:count]
