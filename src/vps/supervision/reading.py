"""A labelled tile as its reader meets it: the request, the reply to learn, and what rewards one.

`agent` is the student: one from `student_agent`, or a real one that has been prepared.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import replace

from vps.evaluation.records import TileCase
from vps.geometry import Box, Coordinates
from vps.images import Picture, View
from vps.models import Message, Request
from vps.search import Agent
from vps.search.episode import Record
from vps.search.pages import Page
from vps.search.readers import SCHEMA, reader_parts
from vps.search.writing import REPLY_TOKENS
from vps.supervision.examples import Example, LabelledTile


def reader_request(
    agent: Agent, tile: LabelledTile, pictures: Mapping[str, Picture] | None = None
) -> Request:
    """Exactly what a search sends for this tile. `pictures` are needed only to send it."""
    pages = {
        n: Page(n, source.name, source.whole(n)) for source in tile.sources for n in source.pages
    }
    search = agent.begin(tile.question, tile.options, pages=pages)
    coordinates = reader_coordinates(agent, tile.view)
    parts = reader_parts(search, tile.tile_id, tile.query, tile.view, coordinates)
    request = Request([Message(role="user", parts=tuple(parts))], pictures or {})
    return replace(request, schema=SCHEMA, max_tokens=REPLY_TOKENS)


def tile_case(agent: Agent, tile: LabelledTile, request: Request, *, judged: bool) -> TileCase:
    """What a reply to `request` is rewarded against: the taught record, unless a judge looks."""
    label = None if judged else _knowable(tile.record, request, tile.question)
    frame = reader_coordinates(agent, tile.view).frame
    asked = tile.question, tile.options, tile.query, request.pictures
    return TileCase(tile.view, frame, label, tile.answer, *asked)


def reader_coordinates(agent: Agent, view: View) -> Coordinates:
    return Coordinates(agent.reader.frame, view.region.box, view.size)


def record_text(record: Record, coordinates: Coordinates, decimals: int = 2) -> str:
    """`record` as a reader should write it: in the schema's order, and in few tokens."""
    values = record.model_dump() | {
        "bbox": record.bbox and coarse_box(record.bbox, coordinates, decimals),
        "confidence": _short(round(record.confidence, 2)),
    }
    ordered = {name: values[name] for name in SCHEMA["properties"]}
    return json.dumps(ordered, ensure_ascii=False, separators=(",", ":"))


def coarse_box(box: Box, coordinates: Coordinates, decimals: int) -> list[float]:
    """`box` in a model's frame, rounded outward to `decimals` places of the region's side."""
    steps, (width, height) = 10**decimals, coordinates.extent
    x1, y1, x2, y2 = _in_steps(box, coordinates.region, steps)
    if coordinates.frame == "unit":
        return [_short(step / steps) for step in (x1, y1, x2, y2)]
    x1, y1 = x1 * width // steps, y1 * height // steps
    x2, y2 = math.ceil(x2 * width / steps), math.ceil(y2 * height / steps)
    return [y1, x1, y2, x2] if coordinates.frame == "thousand-yx" else [x1, y1, x2, y2]


def coarsened(tile: LabelledTile, decimals: int) -> LabelledTile:
    """`tile` with the box that its reader is taught, so that a reward asks for no finer one."""
    if tile.record.bbox is None:
        return tile
    region, steps = tile.view.region.box, 10**decimals
    x1, y1, x2, y2 = _in_steps(tile.record.bbox, region, steps)
    # Whole pixels within the steps, so that rounding outward again changes nothing.
    box = Box(
        region.x1 + math.ceil(x1 * region.width / steps),
        region.y1 + math.ceil(y1 * region.height / steps),
        region.x1 + x2 * region.width // steps,
        region.y1 + y2 * region.height // steps,
    )
    return tile.model_copy(update={"record": tile.record.model_copy(update={"bbox": box})})


def taught_reply(
    agent: Agent, request: Request, question: str, record: Record, decimals: int
) -> str:
    coordinates = reader_coordinates(agent, request.messages[0].views[0])
    return record_text(_knowable(record, request, question), coordinates, decimals)


def reader_example(agent: Agent, tile: LabelledTile, decimals: int = 2) -> Example:
    request = reader_request(agent, tile)
    reply = taught_reply(agent, request, tile.question, tile.record, decimals)
    messages = [*request.messages, Message(role="assistant", parts=(reply,))]
    shared = {"id": tile.id, "task": tile.task, "split": tile.split, "sources": tile.sources}
    return Example.model_validate(shared | {"role": "reader", "messages": messages})


def _knowable(record: Record, request: Request, question: str) -> Record:
    """A reader whose prompts leave out the question is not taught to answer it."""
    asked = question.strip() in request.messages[0].text
    return record if asked else record.model_copy(update={"candidate_answer": None})


def _in_steps(box: Box, region: Box, steps: int) -> Box:
    across, down = steps / region.width, steps / region.height
    return Box.around(
        (box.x1 - region.x1) * across,
        (box.y1 - region.y1) * down,
        (box.x2 - region.x1) * across,
        (box.y2 - region.y1) * down,
    )


def _short(number: float) -> float:
    return int(number) if number == int(number) else number
