"""Short ways to put requests to a served model."""

from vps.geometry import Box, Size
from vps.images import Region, View
from vps.models import Message, Request, ToolSpec, open_model
from vps.settings import load_settings

GRID = ToolSpec(
    name="grid_search",
    description="Reads every tile.",
    parameters={
        "type": "object",
        "properties": {
            "n": {"type": "integer"},
            "box": {"anyOf": [{"type": "array", "items": {"type": "number"}}, {"type": "null"}]},
            "query": {"type": "string"},
        },
        "required": ["n"],
    },
)
RECORD = {"type": "object", "properties": {"useful": {"type": "boolean"}}}
AT_ONCE = {"retry-after-ms": 1}  # headers that spare a test the wait before a retry


def served(name, **settings):
    return open_model(load_settings(model={"name": name, **settings}), "model")


def user(*parts):
    return Message(role="user", parts=parts)


def view_of(picture, side=64):
    region = Region(source=picture.source.id, page=1, box=Box(0, 0, 64, 64))
    return View(region=region, size=Size(side, side))


def question(text="What is it?", picture=None, images=1, **options):
    if picture is None:
        return Request([user(text)], **options)
    views = [view_of(picture)] * images
    return Request([user(*views, text)], {picture.source.id: picture}, **options)


def in_turn(*replies):
    """A handler that gives these replies, and then the last for ever."""
    left = list(replies)
    return lambda seen: left.pop(0) if len(left) > 1 else left[0]
