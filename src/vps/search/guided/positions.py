"""Answers where a thing lies from where it was found: small models cannot tell left from right."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from vps.images import Region
from vps.search.guided.hunt import Hunt
from vps.search.guided.question import Direction


class _Point(NamedTuple):
    page: Region
    xy: tuple[float, float]
    blur: float  # pixels
    chance: float


def choose_position(answers: dict[str, Direction], hunts: Sequence[Hunt]) -> str | None:
    """The answer that holds for most of the places where the things may be."""
    subjects, *others = map(_points, hunts)
    middles = [_Point(page, page.box.centre, 0, 1) for page in {point.page for point in subjects}]
    votes: Counter[str] = Counter()
    for subject, reference in product(subjects, others[0] if others else middles):
        # Two things are not in one place: one of them has been taken for the other.
        apart = math.dist(subject.xy, reference.xy) > min(subject.blur, reference.blur)
        if apart and subject.page == reference.page:
            x, y = (a - b for a, b in zip(subject.xy, reference.xy, strict=True))
            fits = {
                a: (x * dx + y * dy) / (math.hypot(dx, dy) or 1) for a, (dx, dy) in answers.items()
            }
            votes[max(fits, key=fits.__getitem__)] += subject.chance * reference.chance  # type: ignore[assignment]
    return max(votes, key=votes.__getitem__, default=None)


def _points(hunt: Hunt) -> list[_Point]:
    points = []
    for candidate, chance in hunt.likely:
        seen = candidate.closest
        page = hunt.search.page_of(seen.view.region).whole
        points.append(_Point(page, seen.centre, candidate.views[0].side / 8, chance))
    return points
