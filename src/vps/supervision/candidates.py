"""Which tiles of a grid to label for a task. Geometry picks them, and does not label them."""

import math
from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from vps.geometry import Box
from vps.search.episode import Tile
from vps.supervision.derive import RECOGNISABLE, WHOLE, coverage
from vps.supervision.examples import Candidate


class Sought(NamedTuple):
    """Where one question's evidence lies, and all that its readers should report."""

    gold: Sequence[Box]
    targets: Sequence[Box]


def pick_candidates(
    tiles: Sequence[Tile],
    sought: Sought,
    others: Sequence[Sought],
    *,
    all_positives: bool,
    negatives: int,
    seed: str,
) -> list[tuple[Tile, Candidate]]:
    """`others` are the image's other questions.

    The hardest negatives show what another question asks about, so only the query tells them
    from positives. They cost least too, since a trainer encodes each view once.
    """
    picked, targets = _overlapping(tiles, sought, all_positives), sought.targets
    wanted = {t.id for other in others for t, _ in _overlapping(tiles, other, all_positives)}
    shuffled = Random(seed).sample(tiles, len(tiles))
    empty = [tile for tile in shuffled if not _cover(tile, targets)]
    empty.sort(key=lambda tile: tile.id not in wanted)
    if empty and targets and empty[0].id not in wanted:
        # Next best is a neighbour, which shows the same surroundings.
        nearest = min(empty, key=lambda tile: _distance(tile, targets))
        empty.sort(key=lambda tile: tile is not nearest)
    return picked + [(tile, "zero-overlap") for tile in empty[:negatives]]


def _overlapping(
    tiles: Sequence[Tile], sought: Sought, every: bool
) -> list[tuple[Tile, Candidate]]:
    targets = sought.targets
    touching = [tile for tile in tiles if _cover(tile, targets)]
    if not touching:
        return []
    best = max(touching, key=lambda tile: (_held(tile, sought.gold), _held(tile, targets)))
    rest = [tile for tile in touching if tile is not best]
    edges = [tile for tile in rest if _cover(tile, targets) < WHOLE]
    if not every:  # one edge tile: of those that can be told from a sliver, the most cut
        fair = [tile for tile in edges if _cover(tile, targets) >= RECOGNISABLE]
        rest = sorted(fair or edges, key=lambda tile: _cover(tile, targets), reverse=not fair)[:1]
    kinds: list[tuple[Tile, Candidate]] = [(t, "edge" if t in edges else "overlap") for t in rest]
    return [(best, "most-overlap"), *kinds]


def _held(tile: Tile, boxes: Sequence[Box]) -> float:
    return sum(box.share_in(tile.view.region.box) for box in boxes)


def _cover(tile: Tile, targets: Sequence[Box]) -> float:
    return max((coverage(tile.view.region.box, box) for box in targets), default=0)


def _distance(tile: Tile, targets: Sequence[Box]) -> float:
    return min(math.dist(tile.view.region.box.centre, box.centre) for box in targets)
