"""Runs one step of `vps data` over tasks: many at once, with progress, resuming after a kill."""

import hashlib
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from pydantic import BaseModel

from vps.background import wait
from vps.errors import InputError, Outage, VpsError
from vps.evaluation.answering import OnProgress, Progress, silently
from vps.evaluation.runner import Load, Runner
from vps.search.spending import CapReached
from vps.storage import (
    Journal,
    differences,
    explain,
    held_config,
    locked,
    sha256_of,
    write_json,
    writing,
)
from vps.supervision.manifest import MANIFEST, Dropped, Manifest, Setup
from vps.supervision.paying import SPENT
from vps.tasks import Task, TaskSet

Row = TypeVar("Row", bound=BaseModel)
_JOURNAL = ".journal.jsonl"


class Made(BaseModel, Generic[Row]):
    """What came of one task. Each row that was considered is in `rows` or in `dropped`."""

    considered: int
    rows: list[Row] = []
    dropped: list[Dropped] = []
    counts: dict[str, int] = {}
    key: str = ""  # of the task; `run_step` fills it in


def run_step(
    out: Path,
    setup: Setup,
    tasks: TaskSet | list[Task],
    work: Callable[[Task, Load], Awaitable[Made[Row]]],
    kind: type[Row],
    write: Callable[[list[Row]], object],
    *,
    runner: Runner,
    sort_by: Callable[[Any], str] = lambda row: str(row.split),
    drawn_from: Callable[[Task], bytes] = lambda _: b"",
    refused: Sequence[Dropped] = (),
    on_progress: OnProgress = silently,
) -> Manifest:
    """Has `work` do each task that `out` does not hold yet, then `write` all rows, in task order.

    A task whose `work` raises a VpsError is left for the next run. `sort_by` names the count of
    the manifest that a row belongs to. `drawn_from` digests what else a task's rows are made of,
    so that it is done again when that changes. `refused` are rows that never became tasks.
    """
    with claimed(out, setup):
        journal = Journal(out / _JOURNAL, Made[kind])  # type: ignore[valid-type]
        done: dict[str, Made[Row]] = {made.key: made for made in journal}
        keys: dict[str, str] = {}  # by task id
        errors: dict[str, VpsError] = {}
        ended = 0

        def advance() -> None:
            nonlocal ended
            ended += 1
            on_progress(Progress(out, len(tasks), ended))

        def waiting(stream: Iterable[Task]) -> Iterator[Task]:
            for task in stream:
                keys[task.id] = _key(task, out, drawn_from(task))
                if keys[task.id] in done:
                    advance()
                else:
                    yield task

        async def attempt(task: Task, load: Load) -> bool | None:
            try:
                made = await work(task, load)
            except VpsError as error:
                errors[task.id] = error
                runner.stopped |= isinstance(error, CapReached)
                return False if isinstance(error, Outage) else None
            else:
                made.key = keys[task.id]
                journal.append(made)
                done[made.key] = made
                return True
            finally:
                advance()

        stream = waiting(tasks)
        wait(runner.run(stream, attempt))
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


@contextmanager
def claimed(out: Path, setup: Setup) -> Iterator[None]:
    """Locks a folder. Refuses one that holds anything but earlier work under the same setup."""
    path = out / ".setup.json"
    with locked(out):
        if not path.exists() and any(not file.name.startswith(".") for file in out.iterdir()):
            raise InputError(
                f"{out} holds other files already; use a new or empty folder as --out."
            )
        started = any((out / name).exists() for name in (_JOURNAL, SPENT, MANIFEST))
        if not (held := started and held_config(path, Setup, ())):
            write_json(path, setup)
        elif changed := differences(held, setup):
            raise InputError(f"{out} holds other work ({explain(changed)}); use another --out.")
        yield


def _key(task: Task, out: Path, drawn_from: bytes) -> str:
    """Changes with what a task says and shows, and not when it is moved together with `out`."""
    image = task.image
    if isinstance(image, Path):
        place = os.path.relpath(image.resolve(), out.resolve())
        try:
            image = os.fsencode(place) + _digest(image, image.stat().st_ctime_ns)
        except (OSError, InputError):  # the work will say what is wrong with it
            image = b""
    said = task.model_dump_json(exclude={"image", "extra"}) + ascii(sorted(task.extra.items()))
    return hashlib.sha256(said.encode() + image + drawn_from).hexdigest()[:24]


@lru_cache(maxsize=256)
def _digest(path: Path, changed: int) -> bytes:
    return bytes.fromhex(sha256_of(path))
