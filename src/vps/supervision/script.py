"""The short path, played through the student's own loop: search, zoom on every report, answer."""

import copy
import json
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from vps.geometry import LARGEST_GRID, Box, enclosing
from vps.images import Picture, Region, View
from vps.models import FunctionModel, Message, Model, Request, ToolCall
from vps.models.function import Said
from vps.search import Agent
from vps.search.answers import letter
from vps.search.episode import Episode, Event, Record, Step
from vps.search.finding.merging import Sighting, surely_same_objects
from vps.search.report import place
from vps.search.state import Search
from vps.supervision.derive import nothing
from vps.supervision.grounding import Grounds, crops_and_overview
from vps.supervision.reading import taught_reply
from vps.supervision.student import begin
from vps.tasks import Task

WIDEST = 1.25  # tiles: a crop of merged boxes that is wider shows less than their readers saw


@dataclass(frozen=True)
class Script:
    n: int
    query: str | None
    read: Callable[[View], Record]  # stands in for the reader
    # The next four are used only to conclude.
    grounds: Grounds
    cited: Sequence[Box]  # none if the answer is that something is absent
    answer: str  # a letter, where there are options
    words: str  # what that answer says
    missed: bool = False  # the readers of the first grid overlook everything


async def play(
    student: Agent, task: Task, picture: Picture, script: Script, decimals: int
) -> Episode:
    """No model is called and no pixel is drawn. `decimals` are those of the reader's boxes."""
    search = await begin(student, task, picture)  # a copy to write from

    def read(request: Request) -> str:
        (view,) = request.messages[0].views
        blind = script.missed and not search.episode.steps
        record = nothing(script.query) if blind else script.read(view)
        return taught_reply(student, request, task.question, record, decimals)

    def follow(event: Event) -> None:
        if isinstance(event, Message | Step):
            search.episode.record(event)

    agent = copy.copy(student)  # its templates are compiled once
    agent.main = in_place_of(student.main, lambda _: _act(search, script))
    agent.reader = in_place_of(student.reader, read)
    free = search.spending  # the caps are for a teacher
    return await agent.run(
        task.question, [picture], options=task.options, on_event=follow, spending=free
    )


def in_place_of(model: Model, reply: Callable[[Request], Said | Awaitable[Said]]) -> Model:
    """A model that is shown just what `model` would be."""
    double = FunctionModel(reply, name=model.name, family=model.family)
    double.settings, double.context = model.settings, model.context
    return double


def _act(search: Search, script: Script) -> Message:
    steps, views = search.episode.steps, crops_and_overview(search.episode)
    calls: list[tuple[str, str]] = []
    objects = _objects(search) if steps else []
    if not steps and not (script.cited and script.grounds.shown_in(views)):
        calls = [_grid(search, script, script.n)]
    elif len(steps) == 1 and not objects and script.n < LARGEST_GRID:
        calls = [_grid(search, script, script.n + 1)]
    else:
        # Written as the report wrote them, digit for digit.
        listed = (", ".join(place(search, part) for part in one) for one in objects)
        calls = [("zoom_in", f'{{"boxes": [{boxes}]}}') for boxes in listed]
    if not calls:
        return Message(role="assistant", parts=(_conclusion(search, script, views),))
    numbered = enumerate(calls, len(steps) + 1)
    made = (ToolCall(id=f"call{i}", name=name, arguments=text) for i, (name, text) in numbered)
    return Message(role="assistant", calls=tuple(made))


def _grid(search: Search, script: Script, n: int) -> tuple[str, str]:
    query = {"query": script.query} if script.query and search.settings.queries else {}
    return "grid_search", json.dumps({"n": n} | query, ensure_ascii=False)


def _objects(search: Search) -> list[list[Region]]:
    """The boxes of each zoom that the last report calls for, in the report's order."""
    reach = 0 if search.settings.overlap else 1  # lets halves meet across a bare seam
    finds, sightings = [], []
    for tile in search.episode.steps[-1].tiles:
        if tile.record and tile.record.useful:
            x1, y1, x2, y2 = whole = tile.view.region.box
            region = tile.view.region.at(tile.record.bbox or whole)
            finds.append((region, tile.record.priority))
            sightings.append(
                Sighting(region.box, Box(x1 - reach, y1 - reach, x2 + reach, y2 + reach))
            )
    zooms = []
    for group in sorted(surely_same_objects(sightings)):
        parts, tile_size = [finds[index] for index in group], sightings[group[0]].tile.size
        merged = enclosing(region.box for region, _ in parts).size
        if all(side <= WIDEST * most for side, most in zip(merged, tile_size, strict=True)):
            zooms.append([region for region, _ in parts])
        else:
            top = max(priority for _, priority in parts)
            zooms += [[region] for region, priority in parts if priority == top]
    return zooms


def _conclusion(search: Search, script: Script, views: Sequence[View]) -> str:
    """What was read comes first: a small model can then copy it, or look up its letter."""
    overview, *crops = views
    showing = {
        next((crop for crop in crops if script.grounds.shows(crop, box)), overview)
        for box in script.cited
    }
    places = [place(search, view.region) for view in dict.fromkeys(views) if view in showing]
    words = " ".join(script.words.split())
    if len(places) == 1:
        lines = [f"{words} {places[0]}"]
    else:
        lines = [f"{box} {script.query or 'seen'}" for box in places] or ["none"]
        lines[-1] += f", so {words}"
    answer = script.answer if _shows_letters(search) else words
    return "".join(f"Evidence: {line}\n" for line in lines) + f"Answer: {answer}"


def _shows_letters(search: Search) -> bool:
    """Whether the prompt puts each option's letter beside it, or else the student knows none.

    It is rendered with placeholders, since a question or an option may hold letters itself.
    """
    named = {letter(n): f"option{n}" for n in range(len(search.episode.options))}
    text = search.prompt("question", question="", options=list(named.values()))
    neighbours = set(map(frozenset, pairwise(re.findall(r"\w+", text))))
    return all(frozenset(pair) in neighbours for pair in named.items())
