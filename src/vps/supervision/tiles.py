"""`vps data tiles`: labelled tiles for RL, and the reader's examples for SFT."""

from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from vps.background import wait
from vps.evaluation.answering import OnProgress, silently
from vps.evaluation.pacing import runner_for
from vps.evaluation.runner import Load, Runner
from vps.geometry import LARGEST_GRID, SMALLEST_GRID
from vps.images import Picture, Source, open_picture
from vps.search import Agent
from vps.search.episode import Tile
from vps.search.grid import grid_tiles
from vps.search.state import together
from vps.settings import Section, Settings
from vps.supervision import hints
from vps.supervision.candidates import Sought, pick_candidates
from vps.supervision.derive import (
    answer_of,
    derive_record,
    doubt,
    query_of,
    targets_of,
    unfair_query,
)
from vps.supervision.examples import LabelledTile, keep_source, write_examples, write_tiles
from vps.supervision.manifest import Dropped, Manifest, Setup
from vps.supervision.paying import Ledger, lowest_caps
from vps.supervision.reading import coarsened, reader_example
from vps.supervision.split import VALIDATION_SHARE, with_splits
from vps.supervision.steps import Made, run_step
from vps.supervision.student import Student, begin, student_agent
from vps.supervision.teaching import Panel, review
from vps.tasks import Task, TaskSet, load_tasks


class TileOptions(Section):
    grids: list[Annotated[int, Field(ge=SMALLEST_GRID, le=LARGEST_GRID)]] = Field([4], min_length=1)
    all_positives: bool = False
    negatives: int = Field(1, ge=0)
    decimals: int = Field(2, ge=0, le=3)
    recheck: float = Field(0.1, ge=0, le=1)
    seed: int = 0


def label_tiles(
    source: str | Path,
    out: Path,
    student: Settings,
    options: TileOptions,
    *,
    teacher: Agent | None = None,
    verifier: Agent | None = None,
    limit: int | None = None,
    validation: float = VALIDATION_SHARE,
    on_progress: OnProgress = silently,
) -> Manifest:
    """A teacher is its own verifier unless another is given."""
    tasks = with_splits(load_tasks(source), validation, limit)
    agent, verifier = student_agent(student), verifier or teacher
    models = {part: m for part, m in {"teacher": teacher, "verifier": verifier}.items() if m}
    setup = Setup(step="tiles", options=options.model_dump(), student=Student.of(agent))
    for part, model in models.items():
        wait(model.prepare())
        described = model.describe()
        setup.models[part] = described["reader"] | {"reading": described["reading"]}
        names = ("reader", "question", "tile", "reader_again", "reader_score", "short_answer")
        setup.prompts |= {f"{part}.{name}": described["prompts"][name] for name in names}
    if teacher:
        setup.prompts |= {
            "hint": hints.HINT,
            "hint.inside": hints.INSIDE,
            "hint.outside": hints.OUTSIDE,
            "rewrite": hints.REWRITE,
        }

    def write(tiles: list[LabelledTile]) -> None:
        write_tiles(out, (coarsened(tile, options.decimals) for tile in tiles))
        write_examples(out, [reader_example(agent, tile, options.decimals) for tile in tiles])

    work = _Labelling(tasks, agent, out, options, models).work
    runner = runner_for(verifier) if verifier else Runner(1)
    return run_step(
        out, setup, tasks, work, LabelledTile, write, runner=runner, on_progress=on_progress
    )


class _Grids(NamedTuple):
    """An image as the student's searches cut it."""

    image: Path | bytes
    source: Source
    tiles: dict[int, list[Tile]]  # by n


class _Labelling:
    def __init__(
        self,
        tasks: TaskSet,
        student: Agent,
        out: Path,
        options: TileOptions,
        models: dict[str, Agent],  # the teacher and the verifier, where there are any
    ) -> None:
        self._student, self._out, self._options, self._models = student, out, options, models
        if models:
            caps = lowest_caps(student.settings, *(agent.settings for agent in models.values()))
            self._ledger = Ledger(out, caps, [agent.reader for agent in models.values()])
        self._sought: defaultdict[int, dict[str, Sought]] = defaultdict(dict)  # by image, task
        self._latest: _Grids | None = None
        for task in tasks:
            self._sought[hash(task.image)][task.id] = Sought(task.boxes, targets_of(task))

    async def work(self, task: Task, load: Load) -> Made[LabelledTile]:
        if not self._models and self._latest and self._latest.image == task.image:
            return self._candidates(task, self._latest)  # geometry needs no pixels
        settings = self._student.settings
        opening = open_picture(task.image, pages=settings.pages, dpi=settings.dpi, decode=False)
        with await opening as picture, ExitStack() as stack:
            load.hold(picture)
            self._latest = await self._cut(task, picture)
            made = self._candidates(task, self._latest)
            if not self._models:
                return made
            load.requests = max(1, len(made.rows))
            searches = {}
            for part, agent in self._models.items():
                calls = stack.enter_context(self._ledger.calls(task.id, part))
                searches[part] = await self._ledger.begin(agent, task, picture, calls)
            sample = self._options.recheck, self._options.seed
            panel = Panel(task, searches.get("teacher"), searches["verifier"], *sample)
            reviewed = await together(review(panel, tile) for tile in made.rows)
        rows = [tile for tile, dropped in reviewed if not dropped]
        checks = Counter(check for tile, _ in reviewed for check in tile.checks)
        return Made[LabelledTile](
            considered=made.considered,
            rows=rows,
            dropped=made.dropped + [dropped for _, dropped in reviewed if dropped],
            counts=_kinds(rows) + checks,
        )

    async def _cut(self, task: Task, picture: Picture) -> _Grids:
        search = await begin(self._student, task, picture)
        whole = next(iter(search.pages.values())).whole
        tiles = {n: grid_tiles(search, whole, n) for n in self._options.grids}
        return _Grids(task.image, await keep_source(picture, self._out), tiles)

    def _candidates(self, task: Task, grids: _Grids) -> Made[LabelledTile]:
        """The task's tiles, with the labels that geometry gives them."""
        options, targets = self._options, targets_of(task)
        if reason := _unfit(task, grids.source):
            return Made[LabelledTile](considered=1, dropped=[Dropped(id=task.id, reason=reason)])
        others = dict(self._sought[hash(task.image)])
        sought = others.pop(task.id)
        made = Made[LabelledTile](considered=0)
        for n, tiles in grids.tiles.items():
            picked = pick_candidates(
                tiles,
                sought,
                list(others.values()),
                all_positives=options.all_positives,
                negatives=options.negatives,
                seed=f"{options.seed} {task.id} {n}",
            )
            made.considered += len(picked)
            for tile, candidate in picked:
                name = f"{task.id}/{n}/{tile.id}"
                if "teacher" not in self._models and (reason := doubt(task, tile.view)):
                    made.dropped.append(Dropped(id=name, reason=reason))
                    continue
                row = LabelledTile(
                    id=name,
                    task=task.id,
                    split=task.extra["split"],
                    sources=[grids.source],
                    question=task.question,
                    options=task.options,
                    query=query_of(task) if self._student.settings.queries else None,
                    tile_id=tile.id,
                    view=tile.view,
                    grid=n,
                    candidate=candidate,
                    boxes=task.boxes,
                    targets=targets,
                    answer=answer_of(task),
                    record=derive_record(task, tile.view),
                    labeller="geometry",
                )
                made.rows.append(row)
        made.counts = _kinds(made.rows)
        return made


def _unfit(task: Task, source: Source) -> str | None:
    (size, *more), targets = source.pages.values(), targets_of(task)
    if more:
        return "the task's image has several pages, and its boxes name none"
    if not targets and not query_of(task):
        return "the task has no box"
    if any(box.share_in(size.box) < 0.5 for box in targets):
        return "a box of the task lies outside its image"
    return unfair_query(task)


def _kinds(tiles: list[LabelledTile]) -> Counter[str]:
    return Counter(f"{t.candidate}, {'useful' if t.record.useful else 'not useful'}" for t in tiles)
