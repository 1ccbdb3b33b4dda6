"""The scoring reader: one forward pass says whether a view holds a thing, and where."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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


def chance_of(odds: float) -> float:
    return (1 + math.tanh(odds / 2)) / 2


async def score_tile(search: Search, view: View, query: str | None) -> Record:
    reply = await ask_presence(search, "reader", view, query)
    confidence = chance_of(log_odds(reply))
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
    """The strongest cells of a map over `box`, well apart."""
    if not attention:
        return []
    # A thing draws attention to several cells. A lone strong cell is often only a resting place.
    rows, columns = len(attention), len(attention[0])
    blurred = _blur(rows) @ np.array(attention) @ _blur(columns)
    width, height, spots = box.width / columns, box.height / rows, list[Spot]()
    while len(spots) < SPOTS and blurred.max() > 0:
        y, x = divmod(int(blurred.argmax()), columns)
        left, top = box.x1 + x * width, box.y1 + y * height
        spots.append(Spot(Box.around(left, top, left + width, top + height), float(blurred[y, x])))
        blurred[max(0, y - 2) : y + 3, max(0, x - 2) : x + 3] = 0
    return spots


def _blur(cells: int) -> NDArray[np.float64]:
    """A Gaussian of one cell."""
    apart = np.subtract.outer(np.arange(cells), np.arange(cells))
    return np.asarray(np.exp(-(apart**2) / 2) / math.sqrt(math.tau))
