"""Scoring what was found against gold boxes."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
from pydantic import BaseModel

from vps.evaluation.lines import Line
from vps.evaluation.statistics import percent
from vps.geometry import Box


class Detection(BaseModel):
    """Rates are in percent, over all objects. Each gold box can be matched once."""

    gold: int
    found: int
    precision: float | None  # these three where each box holds the other's centre
    recall: float | None
    f1: float | None
    f1_iou50: float | None  # where the intersection is half of the union
    count_error: float  # the mean of |found - gold| over episodes


def centred(a: Box, b: Box) -> bool:
    return all(
        box.x1 <= x <= box.x2 and box.y1 <= y <= box.y2
        for box, (x, y) in ((a, b.centre), (b, a.centre))
    )


def matches(found: Sequence[Box], gold: Sequence[Box], rule: Callable[[Box, Box], bool]) -> int:
    """How many pairs there are, when the closest are paired first."""
    edges = np.array(gold).reshape(-1, 4)
    pairs = [
        (box.iou(gold[g]), f, g)
        for f, box in enumerate(found)
        for g in np.flatnonzero(
            ((edges[:, :2] < box[2:]) & (edges[:, 2:] > box[:2])).all(1)
        ).tolist()
        if rule(box, gold[g])
    ]
    paired_found, paired_gold = set(), set()
    for _, f, g in sorted(pairs, reverse=True):
        if f not in paired_found and g not in paired_gold:
            paired_found.add(f)
            paired_gold.add(g)
    return len(paired_gold)


class Detections:
    """Counts matches, an episode at a time."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def add(self, line: Line) -> None:
        """Of other strategies, only a question that asks for the number of its boxes counts."""
        task, episode = line.task, line.episode
        counts_boxes = task.answer == str(len(task.boxes))
        finding = episode.strategy == "find"
        scored = (finding or counts_boxes) if task.boxes else (finding and counts_boxes)
        if scored and len(episode.sources[0].pages) == 1:  # a gold box names no page
            self.count([thing.box for thing in episode.outcome.evidence], task.boxes)

    def count(self, found: Sequence[Box], gold: Sequence[Box]) -> None:
        self._counts.update(
            episodes=1,
            gold=len(gold),
            found=len(found),
            centred=matches(found, gold, centred),
            tight=matches(found, gold, lambda a, b: a.iou(b) >= 0.5),
            error=abs(len(found) - len(gold)),
        )

    def figures(self) -> Detection | None:
        counts = self._counts
        if not counts["episodes"]:
            return None
        both = counts["gold"] + counts["found"]
        return Detection(
            gold=counts["gold"],
            found=counts["found"],
            precision=percent(counts["centred"], counts["found"]),
            recall=percent(counts["centred"], counts["gold"]),
            f1=percent(2 * counts["centred"], both),
            f1_iou50=percent(2 * counts["tight"], both),
            count_error=counts["error"] / counts["episodes"],
        )
