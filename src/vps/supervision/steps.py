"""Runs one step of `vps data` over tasks: many at once, with progress, resuming after a kill."""

import hashlib
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from pydantic import BaseModel, ValidationError

from vps.errors import InputError, Outage, VpsError
from vps.evaluation.answering import OnProgress, Progress, silently
from vps.evaluation.runner import Load, Runner
from vps.storage import Journal, differences, explain, locked, write_json, writing
from vps.supervision.manifest import MANIFEST, Dropped, Manifest, Setup
from vps.supervision.split import VALIDATION_SHARE, split_tasks
from vps.tasks import Task, TaskSet

Row = TypeVar("Row", bound=BaseModel)


class Tasks(Protocol):
    """A TaskSet or a list."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Task]: ...


class Made(BaseModel, Generic[Row]):
    """What came of one task. Each row that was considered is in `rows` or in `dropped`."""

    considered: int
    rows: list[Row] = []
    dropped: list[Dropped] = []
    counts: dict[str, int] = {}
    key: str = ""  # of the task; `run_step` fills it in


def with_splits(
    tasks: TaskSet, validation: float = VALIDATION_SHARE, limit: int | None = None
) -> TaskSet:
    """The first `limit` tasks, each with the `split` column that it gets in the whole set."""
    sides = split_tasks(tasks, validation)

    def read() -> Iterator[Task]:
        for task in islice(tasks, limit):
            yield task.model_copy(update={"extra": task.extra | {"split": sides[task.id]}})

    return replace(tasks, count=min(len(tasks), limit or len(tasks)), read=read)


async def run_step(
    out: Path,
    setup: Setup,
    tasks: Tasks,
    work: Callable[[Task, Load], Awaitable[Made[Row]]],
    kind: type[Row],
    write: Callable[[list[Row]], object],
    *,
    runner: Runner,
    sort_by: Callable[[Any], str] = lambda row: str(row.split),
    drawn_from: Callable[[Task], bytes] | None = None,
    refused: Sequence[Dropped] = (),
    on_progress: OnProgress = silently,
) -> Manifest:
    """Has `work` do each task that `out` does not hold yet, then `write` all rows, in task order.

    A task whose `work` raises a VpsError is left for the next run. `sort_by` names the count of
    the manifest that a row belongs to. `drawn_from` digests what else a task's rows are made of,
    so that it is done again when that changes. `refused` are rows that never became tasks.
    """
    with locked(out):
        claim(out, setup)
        journal = Journal(out / ".journal.jsonl", Made[kind])  # type: ignore[valid-type]
        done: dict[str, Made[Row]] = {made.key: made for made in journal}
        keys: dict[str, str] = {}  # by task id
        errors: dict[str, VpsError] = {}
        ended = 0

        def advance() -> None:
            nonlocal ended
            ended += 1
            if on_progress:
                on_progress(Progress(out, len(tasks), ended))

        def waiting(stream: Iterable[Task]) -> Iterator[Task]:
            for task in stream:
                keys[task.id] = _key(task, out, drawn_from(task) if drawn_from else b"")
                if keys[task.id] in done:
                    advance()
                else:
                    yield task

        async def attempt(task: Task, load: Load) -> bool | None:
            try:
                made = await work(task, load)
            except VpsError as error:
                errors[task.id] = error
                return False if isinstance(error, Outage) else None
            else:
                made.key = keys[task.id]
                journal.append(made)
                done[made.key] = made
                return True
            finally:
                advance()

        stream = waiting(tasks)
        await runner.run(stream, attempt)
        for _ in stream:  # after a stop, those that were never started
            pass
        results = [done[key] for key in keys.values() if key in done]
        if errors and not results:
            raise next(iter(errors.values()))
        rows = [row for made in results for row in made.rows]
        counts: Counter[str] = Counter()
        for made in results:
            counts.update(made.counts)
        manifest = Manifest(
            **dict(setup),
            tasks=len(refused) + len(keys),
            unfinished=[
                Dropped(id=name, reason=str(errors.get(name, "It was not started.")))
                for name, key in keys.items()
                if key not in done
            ],
            considered=len(refused) + sum(made.considered for made in results),
            kept=dict(sorted(Counter(map(sort_by, rows)).items())),
            dropped=[*refused, *(row for made in results for row in made.dropped)],
            counts=dict(sorted(counts.items())),
        )
        with writing(out):  # so that old counts never pass for those of new files
            (out / MANIFEST).unlink(missing_ok=True)
        write(rows)
        manifest.write(out)
        return manifest


def claim(out: Path, setup: Setup) -> None:
    """Refuses a folder that holds anything but earlier work under the same setup."""
    path, journal = out / ".setup.json", out / ".journal.jsonl"
    if path.exists() and journal.exists():
        try:
            held = Setup.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{out} was written by another version; use another --out.") from None
        if changed := differences(held, setup):
            raise InputError(f"{out} holds other work ({explain(changed)}); use another --out.")
        return
    if not path.exists() and any(not file.name.startswith(".") for file in out.iterdir()):
        raise InputError(f"{out} holds other files already; use a new or empty folder as --out.")
    write_json(path, setup)


def _key(task: Task, out: Path, drawn_from: bytes) -> str:
    """Changes with what a task says and shows, and not when it is moved together with `out`."""
    image = task.image
    if isinstance(image, Path):
        place = os.path.relpath(image.resolve(), out.resolve())
        try:
            image = os.fsencode(place) + _digest(image, image.stat().st_ctime_ns)
        except OSError:  # the work will say what is wrong with it
            image = b""
    said = task.model_dump_json(exclude={"image", "extra"}) + ascii(sorted(task.extra.items()))
    return hashlib.sha256(said.encode() + image + drawn_from).hexdigest()[:24]


@lru_cache(maxsize=256)
def _digest(path: Path, changed: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
