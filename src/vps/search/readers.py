"""A reader turns one tile into a Record: it writes the JSON, or it scores yes against no."""

from contextlib import suppress
from functools import partial
from typing import Any

from pydantic import BaseModel, Field, model_validator

from vps.geometry import Coordinates
from vps.images import View
from vps.search.episode import Record, Tile
from vps.search.scoring import score_tile
from vps.search.state import Search
from vps.search.tools import decoded
from vps.search.writing import last_object, write_json


class Written(BaseModel, coerce_numbers_to_str=True):
    """A record as a reader writes it. Evidence comes first, so that it looks before it judges."""

    evidence: str | None = None
    useful: bool
    priority: int = Field(0, ge=0, le=3)
    candidate_answer: str | None = None
    bbox: Any = None  # a bad box loses the box, not the finding
    confidence: float = Field(0, ge=0, le=1)

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Slips that have one meaning, which a reader would only repeat if asked again."""
        meant = {name: value for name, value in given.items() if value is not None}
        box = decoded(meant.get("bbox") or meant.get("bbox_2d") or meant.get("box_2d"))
        meant["bbox"] = box[0] if isinstance(box, list) and len(box) == 1 else box
        if isinstance(answer := meant.get("candidate_answer"), bool):
            meant["candidate_answer"] = "yes" if answer else "no"
        if isinstance(notes := meant.get("evidence"), list):
            meant["evidence"] = "; ".join(map(str, notes))
        return meant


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
        return await score_tile(search, tile.view, query)
    parts = partial(reader_parts, search, tile.id, query)
    return await write_json(search, "reader", tile.view, parts, SCHEMA, parse_record)


def reader_parts(
    search: Search, tile_id: str, query: str | None, view: View, coordinates: Coordinates
) -> list[str | View]:
    """The one message that a JSON reader is sent, in a search and in training alike."""
    size = search.page_of(view.region).whole.box.size
    place = {"id": tile_id, "box": view.region.box, "size": size}
    caption = search.prompt("tile", frame=coordinates.describe(), query=query, **place)
    # What all tiles share comes first, for the server's prefix cache.
    return [search.prompt("reader", query=query), view, caption]


def parse_record(text: str, coordinates: Coordinates) -> Record:
    written, bbox = last_object(text, Written.model_validate), None
    with suppress(TypeError, ValueError, OverflowError):
        bbox = coordinates.read(written.bbox)
    return Record(**written.model_dump() | {"bbox": bbox, "evidence": written.evidence or ""})
