"""A reader turns one tile into a Record: it writes the JSON, or it scores yes against no."""

import json
import math
import re
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from vps.errors import ContextOverflow, ModelFailure
from vps.geometry import Coordinates
from vps.images import View
from vps.models import Message
from vps.search.budget import OverBudget, reading_tokens
from vps.search.episode import Record, Tile
from vps.search.state import Search

ATTEMPTS = 3
REPLY_TOKENS = 400


class Written(BaseModel, coerce_numbers_to_str=True):
    """A record as a reader writes it. Evidence comes first, so that it looks before it judges."""

    evidence: str | None = None
    useful: bool
    priority: int = Field(0, ge=0, le=3)
    candidate_answer: str | None = None
    bbox: Any = None  # a bad box loses the box, not the finding
    confidence: float = Field(0, ge=0, le=1)


# Strict and plain: some servers refuse optional fields and numeric bounds.
SCHEMA: dict[str, Any] = {
    "type": "object",
    "properties": {
        "evidence": {"type": "string"},
        "useful": {"type": "boolean"},
        "priority": {"type": "integer"},
        "candidate_answer": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "bbox": {"anyOf": [{"type": "array", "items": {"type": "number"}}, {"type": "null"}]},
        "confidence": {"type": "number"},
    },
    "required": list(Written.model_fields),
    "additionalProperties": False,
}


async def read_tile(search: Search, tile: Tile, query: str | None) -> Record:
    """Raises ModelFailure or Outage if the tile stays unread."""
    if search.settings.reading == "score":
        return await _score(search, tile.view, query)
    return await _write(search, tile, query)


async def _score(search: Search, view: View, query: str | None) -> Record:
    question = Message(role="user", parts=(view, search.prompt("reader_score", query=query)))
    yes, no = (await search.call("reader", [question], ["Yes", "No"])).scores
    confidence = (1 + math.tanh((yes - no) / 2)) / 2
    useful = confidence > 0.5
    return Record(
        useful=useful,
        priority=sum(confidence > step for step in (0.5, 0.75, 0.9)),
        evidence=(query or "what the question asks about") if useful else "",
        candidate_answer=None,
        bbox=None,
        confidence=confidence,
    )


async def _write(search: Search, tile: Tile, query: str | None) -> Record:
    view, problem, seed = tile.view, None, search.episode.seed
    family = search.models["reader"].family
    for attempt in range(ATTEMPTS):
        coordinates = Coordinates(search.frame("reader"), view.region.box, view.size)
        # What all tiles share comes first, for the server's prefix cache.
        parts: list[str | View] = [search.prompt("reader", query=query), view]
        size = search.page_of(view.region).whole.box.size
        place = {"id": tile.id, "box": view.region.box, "size": size}
        parts.append(search.prompt("tile", frame=coordinates.describe(), **place))
        if problem:
            parts.append(search.prompt("reader_again", problem=problem))
        retries = [view] if attempt else []  # first attempts were admitted with their grid
        try:
            with search.budget.reading(len(retries), reading_tokens(retries, family)):
                reply = await search.call(
                    "reader",
                    [Message(role="user", parts=tuple(parts))],
                    schema=SCHEMA,
                    max_tokens=REPLY_TOKENS * 2**attempt,
                    seed=None if seed is None else seed + attempt,
                )
        except OverBudget:
            break
        except ContextOverflow:
            if attempt == ATTEMPTS - 1:
                raise
            view = search.detail("reader", view.region, view.size.area // 3)
            continue
        try:
            return parse_record(reply.message.text, coordinates)
        except ValueError as error:
            problem = "it was cut off" if reply.truncated else str(error)
    name = search.models["reader"].name
    raise ModelFailure(f"The reader {name} gave no usable record: {problem or 'no room to ask'}.")


def parse_record(text: str, coordinates: Coordinates) -> Record:
    """The last whole record in `text`, which may be fenced or wrapped in prose."""
    problem = "it held no JSON object" if text.strip() else "it was empty"
    decoder = json.JSONDecoder(strict=False)
    for opening in reversed(list(re.finditer(r'\{\s*"', text))):
        try:
            found = decoder.raw_decode(text, opening.start())[0]
            written = Written.model_validate(found)
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{''.join(map(str, first['loc']))}: {first['msg'].lower()}"
        except (ValueError, RecursionError):
            problem = "its JSON was broken"
        else:
            bbox = None
            with suppress(TypeError, ValueError, OverflowError):
                bbox = coordinates.read(written.bbox)
            fields = {"bbox": bbox, "evidence": written.evidence or ""}
            return Record(**written.model_dump() | fields)
    raise ValueError(problem)
