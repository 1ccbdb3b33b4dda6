"""Which episodes a run still needs, given its tasks and what its folder already holds."""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from vps.errors import InputError
from vps.evaluation.config import Plan
from vps.evaluation.folder import RunFolder
from vps.evaluation.judging import Scorer
from vps.evaluation.lines import Line, content_of, tokens_of
from vps.search.budget import would_go_further
from vps.settings import Limits
from vps.storage import digest, sha256_of
from vps.tasks import Task, TaskSet, rotations

log = logging.getLogger(__name__)

Key = tuple[str, int]  # a task's id and a replicate


class Job(NamedTuple):
    task: Task
    position: int
    replicate: int

    @property
    def key(self) -> Key:
        return self.task.id, self.replicate


@dataclass
class Survey:
    digest: str = ""  # of the ids and questions within the limit
    finished: set[Key] = field(default_factory=set)
    pending: int = 0
    correct: int = 0
    scored: int = 0
    tokens: int = 0
    # By the id that the folder has them under:
    stale: set[str] = field(default_factory=set)  # no task asks this any more
    edited: dict[str, tuple[int, Task]] = field(default_factory=dict)  # asks the same, moved or not
    cut_short: set[Key] = field(default_factory=set)  # by a limit that is higher now


def jobs(tasks: TaskSet, plan: Plan, wanted: Callable[[Key], bool]) -> Iterator[Job]:
    for position, task in _placed(tasks, plan):
        if not _within_limit(position, plan):
            return
        if _in_shard(position, plan):
            own = (Job(task, position, number + 1) for number in range(plan.replicates))
            yield from (job for job in own if wanted(job.key))


def survey(tasks: TaskSet, plan: Plan, limits: Limits, folder: RunFolder, scored: bool) -> Survey:
    """Matches saved episodes to tasks by what the model is shown, whatever their id or place."""
    found, whole = Survey(), hashlib.sha256()
    held: defaultdict[str, dict[str, str]] = defaultdict(dict)  # content -> id -> the rest
    replicates: defaultdict[str, set[int]] = defaultdict(set)
    limited: defaultdict[str, set[int]] = defaultdict(set)
    verdicts: dict[Key, bool] = {}
    texts = set()
    for line in folder.episodes:
        held[line.content][line.id] = _rest(line.position, line.task, folder)
        replicates[line.id].add(line.replicate)
        texts.add(digest(line.task.question, line.task.options))
        found.tokens += tokens_of(line.episode)
        if would_go_further(line.episode, limits):
            limited[line.id].add(line.replicate)
        if line.score:
            verdicts[line.id, line.replicate] = line.score.correct
    found.stale = set(replicates)
    sha256 = lru_cache(maxsize=8)(sha256_of)  # an image's questions are mostly neighbours

    def match(position: int, task: Task, same: dict[str, str]) -> None:
        """`same` holds the saved ids that ask what `task` asks, and that no task has claimed."""
        within, done = _within_limit(position, plan), set[int]()
        asks = within and _in_shard(position, plan)
        wanted = set(range(1, plan.replicates + 1) if asks else ())
        if same:
            old = task.id if task.id in same else next(iter(same))
            if same.pop(old) != _rest(position, task, folder):
                found.edited[old] = position, task
            found.stale.discard(old)
            again = limited[old] & wanted
            found.cut_short.update((old, replicate) for replicate in again)
            done = replicates[old] - again
            found.finished.update((task.id, replicate) for replicate in done)
        if scored and task.answer is None and (within or done):
            raise InputError(
                f"The task {task.id!r} has no answer; add it, score its boxes with --strategy "
                "find, or use vps batch, which needs none."
            )
        found.pending += len(wanted - done)

    # Several tasks may ask the same, so one takes another id's episodes only if they are left over.
    later = []
    for position, task in _placed(tasks, plan):
        if _within_limit(position, plan):
            whole.update(digest(task.id, task.question, task.options).encode())
        elif not found.stale:
            break
        asked = digest(task.question, task.options) in texts
        same = held.get(content_of(task, sha256(task.image)), {}) if asked else {}
        if isinstance(task.image, bytes):
            task = task.model_copy(update={"image": b""})
        if same and task.id not in same:
            later.append((position, task, same))
        else:
            match(position, task, same)
    for position, task, same in later:
        match(position, task, same)
    kept = [correct for key, correct in verdicts.items() if key not in found.cut_short]
    found.scored, found.correct = len(kept), sum(kept)
    found.digest = whole.hexdigest()[:24]
    return found


def bring_up_to_date(folder: RunFolder, found: Survey, scorer: Scorer) -> None:
    """Gives saved episodes their tasks' new ids and answers, and moves outdated ones aside."""

    def current() -> Iterator[Line]:
        moved = {line.attempt for line in folder.superseded}  # a kill may have come halfway
        for line in folder.episodes:
            if line.id in found.stale or (line.id, line.replicate) in found.cut_short:
                if line.attempt not in moved:
                    folder.superseded.append(line)
                continue
            if line.id in found.edited:
                line.position, task = found.edited[line.id]
                image = task.image if isinstance(task.image, Path) else folder.copy_for(line)
                line.task = task
                line.point_at(image)
                line.id, line.score = task.id, scorer(task, line.reply)
            yield line

    if found.stale or found.edited or found.cut_short:
        folder.episodes.replace(current())
    if found.cut_short:
        log.info(
            "%d episodes that a lower limit cut short are asked again; the old ones are in %s.",
            len(found.cut_short),
            folder.superseded.path,
        )
    if found.stale:
        log.info(
            "%d saved tasks have changed or gone; their episodes are now in %s.",
            len(found.stale),
            folder.superseded.path,
        )


def _placed(tasks: TaskSet, plan: Plan) -> Iterator[tuple[int, Task]]:
    for position, task in enumerate(tasks):
        for turned in rotations(task) if plan.circular else [task]:
            yield position, turned


def _within_limit(position: int, plan: Plan) -> bool:
    return not plan.limit or position < plan.limit


def _in_shard(position: int, plan: Plan) -> bool:
    index, count = plan.shard or (1, 1)
    return position % count == index - 1


def _rest(position: int, task: Task, folder: RunFolder) -> str:
    """A digest of what may change while the question stays the same."""
    embedded = isinstance(task.image, bytes) or task.image.parent == folder.images
    return digest(position, task.model_dump_json(exclude={"image"} if embedded else None))
