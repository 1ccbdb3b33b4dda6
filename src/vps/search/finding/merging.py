"""Which boxes from overlapping tiles are one object. Pure geometry."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from vps.geometry import Box, enclosing

SLACK = 0.003  # of a tile's side: how exactly a reader can place an edge
EDGE = 0.02  # of a tile's side: a box this near to its edge may go on beyond it
LEAST_AGREEMENT = 0.25
FILLED = 0.95  # of a tile's area


class Sighting(NamedTuple):
    box: Box
    tile: Box  # all that the reader saw
    note: str = ""
    confidence: float = 1


def merge(sightings: Sequence[Sighting]) -> list[Sighting]:
    """One sighting for each object, with the box around its parts and the surest one's words."""
    groups = ([sightings[index] for index in group] for group in same_objects(sightings))
    return [
        max(parts, key=lambda part: (part.confidence, part.box.area))._replace(
            box=enclosing(part.box for part in parts)
        )
        for parts in groups
    ]


def same_objects(sightings: Sequence[Sighting]) -> list[list[int]]:
    """Indexes, grouped by object. What one reader told apart stays apart."""
    groups = [{sighting.tile: index} for index, sighting in enumerate(sightings)]
    pairs = ((agreement(sightings[a], sightings[b]), a, b) for a, b in _neighbours(sightings))
    for _, a, b in sorted((pair for pair in pairs if pair[0]), reverse=True):
        smaller, larger = sorted((groups[a], groups[b]), key=len)
        if larger.keys().isdisjoint(smaller):
            larger.update(smaller)
            for index in smaller.values():
                groups[index] = larger
    return [sorted(group.values()) for group in {id(group): group for group in groups}.values()]


def surely_same_objects(sightings: Sequence[Sighting]) -> list[list[int]]:
    """Boxes that all fill their tiles stay apart: their readers may just not have pointed."""
    groups = []
    for group in same_objects(sightings):
        vague = all(sightings[at].box.iou(sightings[at].tile) >= FILLED for at in group)
        groups += [[at] for at in group] if vague else [group]
    return groups


def same_places(sightings: Sequence[Sighting], most: float) -> list[Sighting]:
    """For boxes too vague to join: drops each that overlaps a surer one by more than `most`."""
    ranked = sorted(sightings, key=lambda sighting: (-sighting.confidence, sighting.box))
    dropped = set()
    for surer, index in _neighbours(ranked):
        if surer not in dropped and ranked[surer].box.iou(ranked[index].box) > most:
            dropped.add(index)
    return [sighting for index, sighting in enumerate(ranked) if index not in dropped]


def agreement(a: Sighting, b: Sighting) -> float:
    """How well two boxes match within the strip that both readers saw; 0 for two objects."""
    strip = a.tile.intersection(b.tile)
    if not strip or a.tile == b.tile:
        return 0
    slack = _share(a.tile, SLACK)
    near = _padded(strip, slack)
    first, second = (_padded(sighting.box, slack).intersection(near) for sighting in (a, b))
    share = first.iou(second) if first and second else 0
    # The halves of a slanting thing have boxes that barely meet.
    halves = _runs_into(a, b.tile) and _runs_into(b, a.tile) and a.box.intersection(b.box)
    return share if share >= LEAST_AGREEMENT or halves else 0


def _runs_into(sighting: Sighting, other: Box) -> bool:
    """Whether a box reaches an edge of its tile beyond which `other` goes on."""
    box, tile = sighting.box, sighting.tile
    return any(
        abs(edge - end) <= _share(tile, EDGE) and (beyond - end) * outward > 0
        for edge, end, beyond, outward in zip(box, tile, other, (-1, -1, 1, 1), strict=True)
    )


def _neighbours(sightings: Sequence[Sighting]) -> Iterator[tuple[int, int]]:
    """Pairs that share a cell of a coarse grid, which keeps the work near linear."""
    side = max((max(sighting.tile.size) for sighting in sightings), default=0) // 16 + 1
    cells: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for index, sighting in enumerate(sightings):
        x1, y1, x2, y2 = (e // side for e in _padded(sighting.box, _share(sighting.tile, SLACK)))
        near = set()
        for cell in product(range(x1, x2 + 1), range(y1, y2 + 1)):
            near.update(cells[cell])
            cells[cell].append(index)
        yield from ((other, index) for other in near)


def _share(tile: Box, share: float) -> int:
    return max(1, round(share * max(tile.size)))


def _padded(box: Box, by: int) -> Box:
    return Box(box.x1 - by, box.y1 - by, box.x2 + by, box.y2 + by)
