"""The three teachers: a model in the student's place, the guided procedure, and exact labels."""

from collections.abc import Awaitable
from dataclasses import replace
from functools import partial
from random import Random

from pydantic import Field

from vps.errors import InputError
from vps.geometry import LARGEST_GRID, SMALLEST_GRID, Box, Frame, enclosing
from vps.images import View
from vps.models import Model, Reply, Request
from vps.search import Agent
from vps.search.episode import Episode, Record
from vps.search.guided.question import understand
from vps.settings import Section
from vps.supervision.derive import (
    answer_of,
    derive_record,
    nothing,
    query_of,
    targets_of,
    unfair_query,
)
from vps.supervision.grounding import Grounds, grounds_of
from vps.supervision.paying import lowest_caps
from vps.supervision.script import Script, in_place_of
from vps.tasks import Task

RIVALS = 2  # places that guided's readers were sure of, and that it did not cite
MISSES = 0.25  # for each false report of a noisy reader: first grids that find nothing
JITTER = 0.1  # of a box's side: the most by which a noisy reader moves an edge


class Recipe(Section):
    replicates: int | None = Field(None, ge=1)  # None: 4 for a model that samples, else 1
    grid: int = Field(4, ge=SMALLEST_GRID, le=LARGEST_GRID)  # where no model chooses it
    noise: float = Field(0, ge=0, le=1)  # of the exact reader: false reports in a grid
    decimals: int = Field(2, ge=0, le=3)  # of a scripted reader's boxes, in its tile
    seed: int = 0

    def count(self, strategy: str | None) -> int:
        """Episodes for each task, given the teacher's strategy."""
        samples = strategy == "grid"
        if strategy and self.noise:
            raise InputError("--noise is for the exact reader; a teacher makes its own mistakes.")
        if (self.replicates or 1) > 1 and not (samples or self.noise):
            who = "The guided procedure" if strategy else "Without --noise, the exact teacher"
            raise InputError(f"{who} does the same every time; leave out --replicates.")
        return self.replicates or (4 if samples else 1)


async def teaching(teacher: Agent, student: Agent) -> Agent:
    """The agent to run, under the judge of the student's settings and the caps of both.

    A model that steers by itself does so in the student's loop, so it knows nothing more.
    """
    await teacher.main.prepare()
    caps = lowest_caps(student.settings, teacher.settings)
    shared = caps | {"judge": student.settings.judge}
    if teacher.strategy == "guided":
        settings = teacher.settings.model_copy(update=shared)
        guided = Agent(settings, main=teacher.main, reader=teacher.reader)
        await guided.prepare()
        return guided
    if teacher.strategy != "grid":
        raise InputError(f"A teacher searches by grid or guided, not by {teacher.strategy}.")
    await teacher.reader.prepare()
    return Agent(
        student.settings.model_copy(update=shared),
        main=_seeing_as(teacher.main, student.main, student.main.frame),
        # A report gives every box in the main model's frame, so a reader keeps its own.
        reader=_seeing_as(teacher.reader, student.reader, teacher.reader.frame),
    )


def _seeing_as(teacher: Model, student: Model, frame: Frame) -> Model:
    def reply(request: Request) -> Awaitable[Reply]:
        greedy = teacher.in_process and request.tools  # its repeats would all be the same
        return teacher.generate(replace(request, temperature=1) if greedy else request)

    double = in_place_of(student, reply)
    seen = {"pixels": student.settings.pixels, "frame": frame}
    double.name, double.settings = teacher.name, teacher.settings.model_copy(update=seen)
    double.in_process, double.concurrency = teacher.in_process, teacher.concurrency
    return double


def exact_script(task: Task, recipe: Recipe, repeat: int) -> Script | str:
    """Or why there is none."""
    grounds, query = grounds_of(task), query_of(task)
    if grounds is None:
        return "the task has no gold boxes"
    if reason := unfair_query(task):
        return reason
    read = partial(_read_noisily, task, recipe, repeat)
    answer, words = str(task.answer), str(answer_of(task))
    missed = Random(f"{recipe.seed} {task.id} {repeat}").random() < recipe.noise * MISSES
    return Script(recipe.grid, query, read, grounds, task.boxes, answer, words, missed)


def _read_noisily(task: Task, recipe: Recipe, repeat: int, view: View) -> Record:
    record, tile = derive_record(task, view), view.region.box
    if not recipe.noise:
        return record
    rng = Random(f"{recipe.seed} {task.id} {repeat} {tile}")
    if record.bbox:
        sides = (*record.bbox.size, *record.bbox.size)
        moved = (
            e + rng.uniform(-JITTER, JITTER) * s for e, s in zip(record.bbox, sides, strict=True)
        )
        return record.model_copy(update={"bbox": Box.around(*moved).intersection(tile)})
    if rng.random() >= recipe.noise / recipe.grid**2:
        return record
    # Of the size and in the words of a true report, so that only a crop can tell.
    size = rng.choice(targets_of(task) or [tile.size.scaled(0.2).box]).size
    x, y = rng.randrange(tile.x1, tile.x2), rng.randrange(tile.y1, tile.y2)
    phantom = Box(x, y, x + 1, y + 1).grown(*size, tile)
    false = derive_record(_holding(task, query_of(task), [phantom]), view)
    return false.model_copy(update={"priority": rng.choice([2, 3])})


def guided_script(task: Task, episode: Episode, recipe: Recipe) -> Script | str:
    """Its query, the places that it found and its answer, without the scores that led there."""
    outcome, gold = episode.outcome, grounds_of(task)
    cited = [evidence.box for evidence in outcome.evidence]
    if not cited and (gold is None or task.boxes):
        return "the teacher saw no evidence"
    query = " and ".join(understand(task.question, task.options).things) or None
    records = [tile.record for step in episode.steps for tile in step.tiles if tile.record]
    places = [_with_surroundings(box, episode) for box in cited]
    for record in sorted(records, key=lambda record: -record.confidence):
        box, room = record.bbox, len(places) < len(cited) + RIVALS
        if box and room and record.priority == 3 and not any(map(box.intersection, places)):
            places.append(box)

    def read(view: View) -> Record:
        # A record has one box, and one around several places would hide them all.
        each = (derive_record(_holding(task, query, [box]), view) for box in places)
        return next((record for record in each if record.useful), nothing(query))

    answer = str(outcome.choice or outcome.answer)
    grounds, shown = (gold, task.boxes) if gold else (Grounds([], cited), cited)
    return Script(recipe.grid, query, read, grounds, shown, answer, str(outcome.answer))


def _with_surroundings(cited: Box, episode: Episode) -> Box:
    """The last crop may cut the thing, so take the widest sharp one that led to it."""
    sharp = (view.region.box for step in episode.steps for view in step.views if view.shrink <= 1)
    around = [crop for crop in sharp if cited.share_in(crop) > 0.5]
    return enclosing([cited, max(around, key=lambda crop: crop.area, default=cited)])


def _holding(task: Task, query: str | None, boxes: list[Box]) -> Task:
    """A task whose subject is at `boxes`, and of which nothing else is known."""
    known = {"answer": None, "boxes": boxes, "extra": {"subject": query, "instances": boxes}}
    return task.model_copy(update=known)
