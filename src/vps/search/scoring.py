"""The scoring reader: one forward pass says whether a view holds a thing, and where."""

import math
from typing import NamedTuple

from vps.geometry import Box
from vps.images import View
from vps.models import Message, Reply
from vps.search.episode import Record, Role
from vps.search.state import Search

SPOTS = 4


class Spot(NamedTuple):
    """A place that drew the model's attention when it read the thing's name."""

    box: Box
    weight: float


async def ask_presence(search: Search, role: Role, view: View, query: str | None) -> Reply:
    question = Message(role="user", parts=(view, search.prompt("reader_score", query=query)))
    return await search.call(role, [question], ["Yes", "No"], about=query or "")


def log_odds(reply: Reply) -> float:
    yes, no = reply.scores
    return yes - no


async def score_tile(search: Search, view: View, query: str | None) -> Record:
    reply = await ask_presence(search, "reader", view, query)
    confidence = (1 + math.tanh(log_odds(reply) / 2)) / 2
    useful = confidence > 0.5
    spots = find_spots(view.region.box, reply.attention) if useful else []
    return Record(
        useful=useful,
        priority=sum(confidence > step for step in (0.5, 0.75, 0.9)),
        evidence=(query or "what the question asks about") if useful else "",
        candidate_answer=None,
        bbox=outline(view.region.box, spots[0]) if spots else None,
        confidence=confidence,
    )


def outline(within: Box, spot: Spot) -> Box:
    """Attention is only true to about a cell, so a box that should hold the thing is wider."""
    return spot.box.grown(2.5 * spot.box.width, 2.5 * spot.box.height, within)


def find_spots(box: Box, attention: list[list[float]]) -> list[Spot]:
    """The strongest cells of a map over `box`, no two of them neighbours."""
    cells = [(weight, x, y) for y, row in enumerate(attention) for x, weight in enumerate(row)]
    peaks: list[tuple[float, int, int]] = []
    for weight, x, y in sorted(cells, reverse=True):
        if weight > 0 and all(max(abs(x - a), abs(y - b)) > 1 for _, a, b in peaks):
            peaks.append((weight, x, y))
    spots = []
    for weight, x, y in peaks[:SPOTS]:
        width, height = box.width / len(attention[0]), box.height / len(attention)
        left, top = box.x1 + x * width, box.y1 + y * height
        spots.append(Spot(Box.around(left, top, left + width, top + height), weight))
    return spots
