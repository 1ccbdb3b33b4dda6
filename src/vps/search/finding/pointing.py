"""Finding with a model that only scores yes against no, and whose attention tells where.

The constants were set for SmolVLM-500M, on the training scenes of benchmarks/finding.py.
"""

import math
import re
from collections.abc import Sequence

import numpy as np

from vps.geometry import Box
from vps.images import View
from vps.search.fields import Fields
from vps.search.finding.listing import Listing, Verdict
from vps.search.finding.merging import Sighting, same_places
from vps.search.guided.phrases import singular
from vps.search.scoring import SPOTS, ask_presence, chance_of, find_spots, log_odds
from vps.search.state import Search

EVEN_ATTENTION = -5.0  # the log of the weight at which a spot is as likely right as wrong
TILE_SHARE = 1 / 6  # a tile's yes says little about each spot in it
LEAST_ODDS = -1.6  # for a check to be worth its call
CROP_BIAS = 2.4  # the model leans towards yes on a crop that its own attention chose
MOST_OVERLAP = 0.15


async def point_at_objects(search: Search, view: View, what: str, size: float) -> Listing:
    reply = await ask_presence(search, "reader", view, _bare(what))
    tile, page, odds = view.region.box, search.page_of(view.region).whole.box, log_odds(reply)
    places = [
        (box.grown(size, size, page), 2 * (math.log(weight) - EVEN_ATTENTION) + TILE_SHARE * odds)
        for box, weight in find_spots(tile, reply.attention)
    ] or [(tile, odds)]
    sightings = [Sighting(box, tile, what, chance_of(y)) for box, y in places if y > LEAST_ODDS]
    full = sum(y > 0 for _, y in places) == SPOTS and max(tile.size) > 2 * size
    return Listing(sightings, crowded=full)


async def check_object(
    search: Search, view: View, candidate: Sighting, what: str, fields: Fields | None
) -> Verdict:
    reply, box = await ask_presence(search, "main", view, _bare(what)), candidate.box
    odds = log_odds(reply) - CROP_BIAS + _odds(candidate.confidence)
    if search.settings.reading == "score" and np.any(reply.attention):
        centre = _centre(view.region.box, reply.attention)
        box = centre.grown(*box.size, search.page_of(view.region).whole.box)
    values = await fields.ask_each(search, view) if fields and odds > 0 else {}
    return Verdict(odds > 0, candidate._replace(box=box, confidence=chance_of(odds)), values)


def distinct(sightings: Sequence[Sighting]) -> list[Sighting]:
    return same_places(sightings, MOST_OVERLAP)


def _centre(crop: Box, attention: list[list[float]]) -> Box:
    """The pixel at the centre of attention. Squaring quiets the background."""
    weights = np.square(attention)
    across, down = (
        np.average((np.arange(len(sums)) + 0.5) / len(sums), weights=sums)
        for sums in (weights.sum(0), weights.sum(1))
    )
    x, y = crop.x1 + across * crop.width, crop.y1 + down * crop.height
    return Box.around(x, y, x, y)


def _bare(what: str) -> str:
    """The prompt has an article of its own, and a plural draws too little attention to count."""
    return singular(re.sub(r"^((an?|the|any|all|each|every) )+", "", what.strip(), flags=re.I))


def _odds(chance: float) -> float:
    chance = min(max(chance, 0.001), 0.999)
    return math.log(chance / (1 - chance))
