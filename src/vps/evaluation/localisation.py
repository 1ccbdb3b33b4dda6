"""Whether the readers and the zooms found the gold boxes."""

from array import array
from collections import Counter

from pydantic import BaseModel

from vps.evaluation.lines import Line
from vps.evaluation.statistics import auc, percent
from vps.geometry import Box


class Localisation(BaseModel):
    """Rates are in percent. A hit rate counts the targets of the episodes that used that tool."""

    targets: int
    reader_hit_rate: float | None  # a tile that was called useful holds the target
    reader_box_hit_rate: float | None  # the box of such a record holds it
    zoom_hit_rate: float | None  # a crop that the main model saw holds it
    tiles: int
    useful_accuracy: float | None
    useful_precision: float | None
    useful_recall: float | None
    confidence_auc: float | None  # from 0 to 1


def holds(box: Box, target: Box) -> bool:
    """At least half of the target is inside, or the box is mostly a part of a larger target."""
    return target.share_in(box) >= 0.5 or box.share_in(target) >= 0.5


class Hits:
    """Counts hits, an episode at a time."""

    def __init__(self) -> None:
        self._targets: Counter[str] = Counter()
        self._tiles: Counter[tuple[bool, bool]] = Counter()  # by (holds a target, called useful)
        self._confidences = {True: array("f"), False: array("f")}

    def add(self, line: Line) -> None:
        targets, steps = line.task.boxes, line.episode.steps
        if not targets or len(line.episode.sources[0].pages) > 1:  # a gold box names no page
            return
        tiles = (tile for step in steps for tile in step.tiles)
        read = [(tile.view.region.box, tile.record) for tile in tiles if tile.record]
        crops = [view.region.box for step in steps if not step.tiles for view in step.views]
        for box, record in read:
            positive = any(holds(box, target) for target in targets)
            self._tiles[positive, record.useful] += 1
            self._confidences[positive].append(record.confidence)
        places = {
            "reader": [box for box, record in read if record.useful],
            "box": [record.bbox for _, record in read if record.useful and record.bbox],
            "zoom": crops,
        }
        for kind, boxes in places.items():
            self._targets[kind] += sum(any(holds(box, gold) for box in boxes) for gold in targets)
        self._targets["all"] += len(targets)
        self._targets["read"] += len(targets) * bool(read)
        self._targets["boxed"] += len(targets) * any(record.bbox for _, record in read)
        self._targets["zoomed"] += len(targets) * bool(crops)

    def figures(self) -> Localisation | None:
        targets, tiles = self._targets, self._tiles
        if not targets["all"]:
            return None
        found = tiles[True, True]
        return Localisation(
            targets=targets["all"],
            reader_hit_rate=percent(targets["reader"], targets["read"]),
            # A reader that only scores tiles draws no boxes.
            reader_box_hit_rate=percent(targets["box"], targets["boxed"] and targets["read"]),
            zoom_hit_rate=percent(targets["zoom"], targets["zoomed"]),
            tiles=tiles.total(),
            useful_accuracy=percent(found + tiles[False, False], tiles.total()),
            useful_precision=percent(found, found + tiles[False, True]),
            useful_recall=percent(found, found + tiles[True, False]),
            confidence_auc=auc(self._confidences[True], self._confidences[False]),
        )
