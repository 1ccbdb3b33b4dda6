"""Finding with a model that only scores yes against no, and whose attention tells where."""

import math
import re
from collections.abc import Sequence

from vps.images import View
from vps.search.fields import Fields
from vps.search.finding.listing import Listing, Verdict
from vps.search.finding.merging import Sighting, same_places
from vps.search.scoring import ask_presence, find_spots, log_odds
from vps.search.state import Search

LEAST_ODDS = -1


async def point_at_objects(search: Search, view: View, what: str, size: float) -> Listing:
    reply, tile = await ask_presence(search, "reader", view, _bare(what)), view.region.box
    odds, spots = log_odds(reply), find_spots(tile, reply.attention)
    seen = [
        (spot.box.grown(size, size, tile), odds + 2 * math.log(spot.weight / spots[0].weight))
        for spot in spots
    ] or [(tile, odds)]
    return Listing([Sighting(box, tile, what, _chance(y)) for box, y in seen if y > LEAST_ODDS])


async def check_object(
    search: Search, view: View, candidate: Sighting, what: str, fields: Fields | None
) -> Verdict:
    odds = log_odds(await ask_presence(search, "main", view, _bare(what)))
    values = await fields.ask_each(search, view) if fields and odds > 0 else {}
    return Verdict(odds > 0, candidate._replace(confidence=_chance(odds)), values)


def distinct(sightings: Sequence[Sighting]) -> list[Sighting]:
    return same_places(sightings, 0.3)


def _bare(what: str) -> str:
    return re.sub(r"^(an?|the|any|all|each|every) ", "", what.strip(), flags=re.I)


def _chance(odds: float) -> float:
    return (1 + math.tanh(odds / 2)) / 2
