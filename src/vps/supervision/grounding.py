"""Whether an episode can be learned from: all of it must follow from what the student sees."""

from collections.abc import Sequence
from typing import NamedTuple

from vps.geometry import Box
from vps.images import View
from vps.models import Model
from vps.search.context import Window
from vps.search.episode import Episode
from vps.supervision.derive import (
    ample,
    answer_of,
    coverage,
    has_loose_boxes,
    legible,
    query_of,
    targets_of,
)
from vps.tasks import Task

INSIDE = 0.9  # of a reported box, for a crop to have taken it in


class Grounds(NamedTuple):
    """What an answer rests on."""

    details: Sequence[Box]  # tight boxes around what must be read
    bearers: Sequence[Box]  # whole things, on which the telling detail may be of any size
    loose: bool = False  # the boxes in `details` only hold them somewhere

    def shows(self, view: View, box: Box) -> bool:
        if self.loose and box not in self.bearers:  # a good crop may be tighter than the box
            return coverage(view.region.box, box) >= 0.5 and ample(box, view)
        dot = Box(box.x1, box.y1, box.x1 + 1, box.y1 + 1)  # legible only at full resolution
        return legible(box, view) and (box not in self.bearers or legible(dot, view))

    def shown_in(self, views: Sequence[View]) -> bool:
        boxes = (*self.details, *self.bearers)
        return all(any(self.shows(view, box) for view in views) for box in boxes)


def grounds_of(task: Task) -> Grounds | None:
    """None where the task does not say."""
    if query_of(task) is None:
        return Grounds(task.boxes, [], has_loose_boxes(task)) if task.boxes else None
    instances = targets_of(task)
    # An absence or a count is known only once every instance has been seen.
    counted = len(instances) > 1 and str(answer_of(task)).isdecimal()
    bearers = instances if counted or not task.boxes else [b for b in instances if b in task.boxes]
    return Grounds(task.boxes, bearers, has_loose_boxes(task))


def flaw(episode: Episode, student: Model) -> str | None:
    """Why an episode that ran in the student's loop would teach it badly, whatever its answer."""
    messages, steps = episode.messages, episode.steps
    if any(step.failed for step in steps):
        return "a tool call failed"
    if any(step.remembered for step in steps):
        return "a tool call was repeated"
    if episode.unread_tiles:
        return "a tile was not read"
    if sum(message.role == "user" for message in messages) > 1:
        return "the teacher had to be told to answer"
    turns = [call for call in episode.calls if call.role == "main" and call.reply]
    if any(call.reply and call.reply.truncated for call in turns):
        return "a reply was cut off"
    window = Window(student.family)
    window.narrow_to(student.context)
    whole = all(call.messages == messages[: len(call.messages)] for call in turns)
    return None if whole and window.holds(messages[:-1]) else "the context was shortened"


def crops_and_overview(episode: Episode) -> list[View]:
    return [view for message in episode.messages for view in message.views]


def reported_tiles(episode: Episode) -> list[View]:
    tiles = (tile for step in episode.steps for tile in step.tiles)
    return [tile.view for tile in tiles if tile.record and tile.record.useful]


def kinds(episode: Episode) -> dict[str, bool]:
    """What an episode teaches."""
    steps = episode.steps
    zooms = [step.region for step in steps if step.views and step.region]
    finds = [
        [tile.record.bbox for tile in step.tiles if tile.record and tile.record.useful]
        for step in steps
    ]
    merges = any(
        sum(bool(box and box.share_in(zoom.box) >= INSIDE) for box in grid) > 1
        for zoom in zooms
        for grid in finds
    )
    return {
        "answering at once": not steps,
        "searching": any(step.tiles for step in steps),
        "merging neighbouring tiles": merges,
        "zooming": bool(zooms),
    }
