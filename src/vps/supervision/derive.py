"""A reader's record from exact boxes: what a view shows, at the size at which it is shown."""

from pydantic import TypeAdapter, ValidationError

from vps.errors import InputError
from vps.geometry import Box, enclosing
from vps.images import View
from vps.search.episode import Record
from vps.tasks import Task
from vps.tasks.tables import as_truth

RECOGNISABLE = 0.35  # the least share of a thing by which it can be known
WHOLE = 0.95
VISIBLE = 8  # pixels as shown, along a thing's longer side
LEGIBLE = 12  # pixels as shown, along the shorter side of a tight box around lettering
AMPLE = 256  # pixels as shown, along the longer side of a loose box
LOOSE = "loose_boxes"  # the column that says that a task's boxes only hold their detail somewhere

_BOXES = TypeAdapter(list[tuple[float, float, float, float]])


def derive_record(task: Task, view: View) -> Record:
    """What a faultless reader would say of `view`, when asked to look for `query_of(task)`."""
    tile, query = view.region.box, query_of(task)
    shown = [target for target in targets_of(task) if shows(view, target)]
    if not shown:
        return nothing(query)
    answer = answer_of(task) if settles(task, view) else None
    return Record(
        useful=True,
        priority=3 if answer else 2 if max(coverage(tile, box) for box in shown) >= 0.5 else 1,
        evidence=f"Yes, {query}" if query else "",
        candidate_answer=answer,
        bbox=enclosing(shown).intersection(tile),
        confidence=1,
    )


def nothing(query: str | None) -> Record:
    """A record opens with Yes or No, which models know how to say of a picture from the start."""
    evidence = "No" if query else ""
    return Record(
        useful=False, priority=0, evidence=evidence, candidate_answer=None, bbox=None, confidence=0
    )


def doubt(task: Task, view: View) -> str | None:
    """Why neither a yes nor a no would be a fair label for this view, if that is so."""
    touched = [box for box in targets_of(task) if box.intersection(view.region.box)]
    if not touched or any(shows(view, box) for box in touched):
        return None
    if any(coverage(view.region.box, box) >= RECOGNISABLE for box in touched):
        return "the target is too small to see in this tile"
    return "the tile shows only a sliver of the target"


def query_of(task: Task) -> str | None:
    """The thing that a question is about, where the task also says where it is."""
    subject = task.extra.get("subject")
    located = any(task.extra.get(name) is not None for name in ("subject_boxes", "instances"))
    return str(subject) if subject and located else None


def unfair_query(task: Task) -> str | None:
    """Why the subject must not be sought: only the question may say what to look for."""
    query = query_of(task)
    if query and query.casefold() not in task.question.casefold():
        return "the question does not name its subject"
    return None


def has_loose_boxes(task: Task) -> bool:
    if (loose := as_truth(cell := task.extra.get(LOOSE, False))) is None:
        raise InputError(f"The {LOOSE} of task {task.id!r} is {cell!r}; write true or false.")
    return loose


def targets_of(task: Task) -> list[Box]:
    """What a reader is to find: every instance of the subject, or else the gold boxes."""
    if query_of(task) is None:
        return task.boxes
    return list(dict.fromkeys([*_boxes(task, "subject_boxes"), *_boxes(task, "instances")]))


def answer_of(task: Task) -> str | None:
    """The gold answer in words: a reader is not asked for letters."""
    return ", ".join(task.right_options.values()) or task.answer


def coverage(tile: Box, box: Box) -> float:
    """How much of `box` a tile holds. One that lies within a larger box is full of it."""
    return max(box.share_in(tile), tile.share_in(box))


def shows(view: View, box: Box) -> bool:
    part = box.intersection(view.region.box)
    if part is None or coverage(view.region.box, box) < RECOGNISABLE:
        return False
    return max(part.size) * _scale(view) >= min(VISIBLE, max(part.size))


def legible(box: Box, view: View) -> bool:
    """Whether `view` holds all of a detail, large enough to read or as sharp as it will ever be."""
    readable = min(box.size) * _scale(view) >= LEGIBLE or _scale(view) >= WHOLE
    return readable and box.share_in(view.region.box) >= WHOLE


def ample(box: Box, view: View) -> bool:
    """Whether a loose box is shown so large that a detail within it can be trusted to show."""
    return max(box.size) * _scale(view) >= AMPLE or _scale(view) >= WHOLE


def settles(task: Task, view: View) -> bool:
    """Whether `view` alone answers the question. An instance elsewhere might change the answer."""
    targets, tile = targets_of(task), view.region.box
    if not task.boxes or not all(legible(box, view) for box in task.boxes):
        return False
    if any(coverage(tile, target) < 0.5 for target in targets):
        return False
    counted = len(task.boxes) > 1 and answer_of(task) == str(len(task.boxes))
    if counted or task.category == "count":
        return False  # a reader cannot know that the other tiles hold no more
    if has_loose_boxes(task) and not all(ample(box, view) for box in task.boxes):
        return False
    # A gold box around a whole subject says nothing of how small the telling detail on it is.
    unlocated = query_of(task) is not None and any(box in targets for box in task.boxes)
    return not unlocated or _scale(view) >= WHOLE


def _scale(view: View) -> float:
    """Along the more shrunken side, since a view may be stretched."""
    box = view.region.box
    return min(view.size.width / box.width, view.size.height / box.height)


def _boxes(task: Task, column: str) -> list[Box]:
    cell = task.extra.get(column) or []
    try:
        given = (
            _BOXES.validate_json(cell) if isinstance(cell, str) else _BOXES.validate_python(cell)
        )
        return [Box.around(*edges) for edges in given]
    except (ValidationError, ValueError, OverflowError):
        raise InputError(
            f"The {column} of task {task.id!r} are no list of boxes; "
            "write [[x1, y1, x2, y2], …] in pixels."
        ) from None
