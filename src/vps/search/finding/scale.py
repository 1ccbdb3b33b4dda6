"""Which tiles cover a page, at a scale that suits the size of what is sought."""

import math

from vps.geometry import Box, covering, grid
from vps.search.state import Search

# A thing's longer side as a reader that writes JSON should see it, in pixels.
LEAST_SEEN, AMPLE = 16, 64
MOST_SHRINK_ON_A_GUESS = 4
# A reader that only scores needs the thing to fill much of its tile.
SIZES_IN_A_SCORED_TILE = 3.5
SCORED_OVERLAP = 0.25


def scan_boxes(search: Search, page: Box, size: float | None) -> list[Box]:
    """Without a size, at full resolution."""
    side, overlap = float(search.tile_side), search.settings.overlap
    if search.settings.reading == "score":
        side, overlap = SIZES_IN_A_SCORED_TILE * scored_size(search, size), SCORED_OVERLAP
    elif size:
        side *= max(size / AMPLE, min(1, size / LEAST_SEEN), 0.5)
    return [box for row in grid(page, *covering(page.size, side, overlap)) for box in row]


def scored_size(search: Search, size: float | None) -> float:
    return max(32, size or search.tile_side / SIZES_IN_A_SCORED_TILE)


def guessed_size(estimate: float | None) -> float | None:
    """An estimate can only coarsen a scan, and not by much, as a wrong one would lose objects."""
    return min(estimate, AMPLE * MOST_SHRINK_ON_A_GUESS) if estimate and estimate > AMPLE else None


def worth_estimating(search: Search, page: Box) -> bool:
    can = search.settings.reading != "score" and search.models["main"].family.writes_json
    return can and not search.settings.size and len(scan_boxes(search, page, None)) > 4


def quarters(tile: Box) -> list[Box]:
    """The parts in which a crowded tile is read again."""
    aspect = tile.width / tile.height
    shape = (1, 4) if aspect > 3 else (4, 1) if aspect < 1 / 3 else (2, 2)
    return [box for row in grid(tile, *shape, 0.15) for box in row]


def crop_around(thing: Box, page: Box) -> Box:
    """Enough surroundings to judge a thing by."""
    side = max(96, math.ceil(1.7 * max(thing.size)))
    return thing.grown(side, side, page)
