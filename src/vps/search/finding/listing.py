"""Finding with models that write JSON: a reader lists a tile's objects, the main model checks."""

import json
import re
from typing import Any, NamedTuple

from pydantic import AliasChoices, BaseModel, Field

from vps.geometry import Coordinates
from vps.images import View
from vps.models.messages import Text
from vps.search.fields import Fields
from vps.search.finding.merging import Sighting
from vps.search.state import Search
from vps.search.writing import REPLY_TOKENS, last_object, write_json

MOST_LISTED = 20
LIST_TOKENS = 60 * MOST_LISTED


class Listing(NamedTuple):
    sightings: list[Sighting]
    crowded: bool = False  # the tile holds more than these


class Verdict(NamedTuple):
    passed: bool
    sighting: Sighting  # as the check saw it
    fields: dict[str, Any]


class _Object(BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    note: Text | None = Field(None, validation_alias=AliasChoices("note", "label"))
    bbox: tuple[float, float, float, float] = Field(
        validation_alias=AliasChoices("bbox", "box", "bbox_2d", "box_2d")
    )
    confidence: float | None = Field(None, ge=0, le=1)


class _List(BaseModel):
    objects: list[_Object]
    more: bool = False


class _Check(BaseModel, coerce_numbers_to_str=True):
    note: Text | None = None
    match: bool
    confidence: float | None = Field(None, ge=0, le=1)
    fields: Any = None


class _Size(BaseModel, allow_inf_nan=False):
    size: float | None = Field(ge=0)


def _schema(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


_BARE_LIST = re.compile(r"\s*(?:```\w*\s*)?(\[.*\])\s*(?:```\s*)?", re.S)
_TEXT, _NUMBER, _FLAG = ({"type": kind} for kind in ("string", "number", "boolean"))
_OBJECT = _schema(note=_TEXT, bbox={"type": "array", "items": _NUMBER}, confidence=_NUMBER)
_LIST = _schema(objects={"type": "array", "items": _OBJECT}, more=_FLAG)


async def list_objects(search: Search, view: View, what: str) -> Listing:
    def parts(view: View, coordinates: Coordinates) -> list[str | View]:
        prompt = search.prompt("find", what=what, most=MOST_LISTED, frame=coordinates.describe())
        return [prompt, view]

    return await write_json(search, "reader", view, parts, _LIST, parse_listing, LIST_TOKENS)


def parse_listing(text: str, coordinates: Coordinates) -> Listing:
    """A box that cannot be right spoils the reply: dropping it would lose an object unseen."""
    if bare := _BARE_LIST.fullmatch(text):  # the usual form of a model that detects objects
        text = f'{{"objects": {bare[1]}}}'
    try:
        written = last_object(text, _List.model_validate)
    except ValueError:
        if text.count("[") > MOST_LISTED / 2 and text.count("{") > text.count("}"):
            return Listing([], crowded=True)  # it ran out of room; asking again would too
        raise
    sightings: list[Sighting] = []
    for thing in written.objects:
        a, b, c, d = thing.bbox
        box = coordinates.read([a, b, c + 1e-9, d + 1e-9])  # a sliver's edges may round to one
        if all(box.iou(other.box) < 0.9 for other in sightings):  # models repeat themselves
            confidence = 0.5 if thing.confidence is None else thing.confidence
            sightings.append(Sighting(box, coordinates.region, thing.note or "", confidence))
    return Listing(sightings, written.more or len(written.objects) == MOST_LISTED)


async def check_object(
    search: Search, view: View, candidate: Sighting, what: str, fields: Fields | None
) -> Verdict:
    def parts(view: View, coordinates: Coordinates) -> list[str | View]:
        place = {"box": coordinates.write(candidate.box), "frame": coordinates.describe()}
        own = fields and json.dumps(fields.asked)
        return [view, search.prompt("find_check", what=what, schema=own, **place)]

    def read(found: Any) -> Verdict:
        check = _Check.model_validate(found)
        confidence = candidate.confidence if check.confidence is None else check.confidence
        seen = candidate._replace(note=check.note or candidate.note, confidence=confidence)
        values = fields.read(check.fields) if fields and check.match else {}
        return Verdict(check.match, seen, values)

    own = {"fields": fields.asked} if fields else {}
    schema = _schema(note=_TEXT, match=_FLAG, confidence=_NUMBER, **own)
    tokens = REPLY_TOKENS * (1 + bool(fields))
    return await write_json(
        search, "main", view, parts, schema, lambda text, _: last_object(text, read), tokens
    )


async def estimate_size(search: Search, view: View, what: str) -> float | None:
    """The longer side of the smallest instance, in original pixels, if the main model can tell."""
    prompt = search.prompt("find_size", what=what, size=view.region.box.size)
    schema = _schema(reason=_TEXT, size={"anyOf": [_NUMBER, {"type": "null"}]})
    written = await write_json(
        search,
        "main",
        view,
        lambda view, _: [view, prompt],
        schema,
        lambda text, _: last_object(text, _Size.model_validate),
    )
    return written.size or None
