"""`vps data difficulty`: only a prompt whose rollouts differ gives GRPO something to learn from."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, get_args

from pydantic import BaseModel, Field

from vps.background import wait
from vps.errors import InputError
from vps.evaluation.answering import OnProgress, silently
from vps.evaluation.config import Plan
from vps.evaluation.records import INSTRUCTIONS, PASS, local_reward
from vps.evaluation.runner import Load, Runner
from vps.images import Picture
from vps.models import Model, open_model, seed_of
from vps.search import Agent
from vps.search.state import together
from vps.settings import Section, Settings
from vps.storage import digest, sha256_of
from vps.supervision.episodes import EPISODES, Stored, held_run, roll_out
from vps.supervision.examples import LabelledTile, open_source, read_tiles, write_tiles
from vps.supervision.manifest import Dropped, Manifest, Setup
from vps.supervision.reading import reader_request, tile_case
from vps.supervision.split import VALIDATION_SHARE, with_splits
from vps.supervision.steps import Made, run_step
from vps.supervision.student import Student
from vps.tasks import Task, load_tasks
from vps.tasks.writing import write_tasks

Band = Literal["all-wrong", "mixed", "all-correct"]
BANDS: tuple[Band, ...] = get_args(Band)
REPLICATES = 4


class Filter(Section):
    replicates: int | None = Field(None, ge=2)  # None: all of a stored run's, or else REPLICATES
    keep: list[Band] = ["mixed"]  # noqa: RUF012
    seed: int = 0

    def stored(self, role: str, count: int) -> dict[str, object]:
        return {"role": role, "repeats": count, "keep": self.keep, "seed": self.seed}

    def sort(self, made: "Made[Kept]", name: str, right: Sequence[bool]) -> None:
        band = BANDS[any(right) + all(right)]
        made.counts[band] = made.counts.get(band, 0) + 1
        if band in self.keep:
            made.rows.append(Kept(id=name, band=band))
        else:
            made.dropped.append(Dropped(id=name, reason=band))


class Kept(BaseModel):
    id: str
    # Validation prompts all stay: filtered, they would measure the filter.
    band: Band | Literal["validation"] = "validation"


def player(settings: Settings, role: Literal["model", "reader"]) -> Agent:
    """The policy as it is trained: it steers by itself, writes records, and samples in `role`."""
    own = getattr(settings, role)
    if own.temperature == 0 or settings.strategy in ("guided", "find"):
        raise InputError("Rollouts must differ; use a temperature above 0, and grid or zoom.")
    changes: dict[str, object] = {
        "strategy": settings.strategy or "grid",
        "reading": settings.reading or "json",
    }
    if own.temperature is None:
        changes[role] = own.model_copy(update={"temperature": 1.0})
    return Agent(settings.model_copy(update=changes))


def filter_tasks(
    source: str | Path,
    out: Path,
    rollouts: Agent | Path,
    options: Filter,
    *,
    limit: int | None = None,
    validation: float = VALIDATION_SHARE,
    on_progress: OnProgress = silently,
) -> Manifest:
    """Writes tasks.jsonl. `rollouts` is an agent to run, or a folder of episodes already run."""
    if isinstance(rollouts, Agent):
        wait(rollouts.prepare())
        folder, policy = out / EPISODES, rollouts.describe()
        plan = Plan(replicates=options.replicates or REPLICATES, seed=options.seed)
    else:
        folder, held = held_run(rollouts)
        policy, plan = held.agent, held.plan
        if plan.replicates < (least := options.replicates or 2):
            raise InputError(
                f"{folder} has {plan.replicates} of the {least} episodes that each task needs; "
                "go on with that run, with more --replicates."
            )
    count = options.replicates or plan.replicates
    tasks = with_splits(load_tasks(source, seed=plan.shuffle_seed), validation, limit)
    chosen = options.stored("main", count) | {"validation": validation}
    setup = Setup(step="difficulty", options=chosen, models={"policy": policy})
    if isinstance(rollouts, Agent):
        training = {t.id for t in tasks if t.extra["split"] == "train" and t.answer is not None}
        roll_out(source, tasks, training, out, setup, rollouts, plan, on_progress)
    stored = Stored(folder)

    async def work(task: Task, load: Load) -> Made[Kept]:
        made = Made[Kept](considered=1)
        if task.answer is None:
            made.dropped.append(Dropped(id=task.id, reason="the task has no gold answer"))
        elif task.extra["split"] == "validation":
            made.rows.append(Kept(id=task.id))
        else:
            lines = stored.of(task, sha256_of(task.image), count)
            options.sort(made, task.id, [bool(line.correct) for line in lines])
        return made

    def write(rows: list[Kept]) -> None:
        kept = {row.id for row in rows}
        write_tasks(out, (task for task in tasks if task.id in kept))

    return run_step(
        out,
        setup,
        tasks,
        work,
        Kept,
        write,
        runner=Runner(4),
        sort_by=_band,
        drawn_from=stored.digest,
        on_progress=on_progress,
    )


def filter_tiles(
    source: Path, out: Path, agent: Agent, options: Filter, on_progress: OnProgress = silently
) -> Manifest:
    """Writes tiles.parquet. A reply is right if its local reward passes."""
    tiles, count = list(read_tiles(source)), options.replicates or REPLICATES
    by_task: defaultdict[str, list[LabelledTile]] = defaultdict(list)
    for tile in tiles:
        by_task[tile.task].append(tile)
    wait(agent.prepare())
    judge = open_model(agent.settings, "judge") if agent.settings.judge.name else None

    async def work(task: Task, load: Load) -> Made[Kept]:
        own = by_task[task.id]
        training = [tile for tile in own if tile.split == "train"]
        held_out = [Kept(id=tile.id) for tile in own if tile.split != "train"]
        made = Made[Kept](considered=len(own), rows=held_out)
        if training:
            with await open_source(own[0].sources[0]) as picture:
                load.hold(picture)
                load.requests = count * len(training)
                seeds = range(options.seed, options.seed + count)
                rated = await together(_rate(agent, judge, t, picture, seeds) for t in training)
            for tile, right in zip(training, rated, strict=True):
                options.sort(made, tile.id, right)
        return made

    def write(rows: list[Kept]) -> None:
        kept = {row.id for row in rows}
        write_tiles(out, (tile for tile in tiles if tile.id in kept))

    reader = agent.describe()["reader"]
    setup = Setup(
        step="difficulty",
        options=options.stored("reader", count),
        models={"policy": reader, "judge": judge and judge.settings.model_dump(mode="json")},
        prompts={"judge": INSTRUCTIONS} if judge else {},
        student=Student.of(agent),
    )
    jobs = [_as_task(name, own) for name, own in by_task.items()]
    runner = Runner(2 * agent.reader.concurrency)
    return run_step(
        out, setup, jobs, work, Kept, write, runner=runner, sort_by=_band, on_progress=on_progress
    )


async def _rate(
    agent: Agent, judge: Model | None, tile: LabelledTile, picture: Picture, seeds: range
) -> list[bool]:
    pictures = {picture.source.id: picture}
    # Unconstrained, as in training: a server that enforces the schema would hide slips.
    request = replace(reader_request(agent, tile, pictures), schema=None)
    case = tile_case(agent, tile, request, judged=bool(judge and not tile.boxes))

    async def right(seed: int) -> bool:
        reply = await agent.reader.generate(replace(request, seed=seed_of(seed, tile.id)))
        return await local_reward(reply, case, judge) >= PASS

    return await together(map(right, seeds))


def _as_task(name: str, tiles: Sequence[LabelledTile]) -> Task:
    """The tiles of one task are one job, which is done again if any of them changes."""
    said = digest([tile.model_dump_json(exclude={"sources"}) for tile in tiles])
    return Task(id=name, image=said.encode(), question=tiles[0].question)


def _band(row: Kept) -> str:
    return row.band
