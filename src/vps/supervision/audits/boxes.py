"""How well two labellings of the same tasks agree on their boxes."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import Literal, NamedTuple

import numpy as np
from pydantic import BaseModel

from vps.errors import InputError
from vps.geometry import Box
from vps.supervision.manifest import Dropped
from vps.tasks import load_tasks, read_rows
from vps.tasks.fields import read_boxes
from vps.tasks.loading import locate


class Labelled(NamedTuple):
    id: str
    boxes: list[Box]
    source: str | None
    question: str | None = None


class Case(BaseModel):
    version: Literal[1] = 1
    id: str
    source: str
    iou: float
    a: list[Box]
    b: list[Box]


class Agreement(BaseModel):
    compared: int
    skipped: int
    median_iou: float | None
    disjoint: float | None  # the share of those compared, from 0 to 1


class BoxAudit(BaseModel):
    overall: Agreement
    sources: dict[str, Agreement]
    cases: list[Case]  # the worst first
    skipped: list[Dropped]


def audit_boxes(a: str | Path, b: str | Path, by: str = "source") -> BoxAudit:
    """Rows are joined by id. `by` is the column that tells their sources apart."""
    by = by.strip().lower().replace(" ", "_").replace("-", "_")
    first, second = ({row.id: row for row in _labelling(source, by)} for source in (a, b))
    if first.keys().isdisjoint(second):
        raise InputError(f"{a} and {b} have no id in common; label the same tasks in both.")
    if by != "source" and not any(row.source for row in [*first.values(), *second.values()]):
        raise InputError(f"Neither {a} nor {b} has a column {by!r}; check --by.")
    cases, skipped, spellings = [], [], dict[str, str]()
    for name in first | second:
        ours, theirs = first.get(name), second.get(name)
        source = (ours and ours.source) or (theirs and theirs.source) or "unnamed"
        source = spellings.setdefault(_folded(source), source)
        if not ours or not theirs:
            reason = f"only {'A' if ours else 'B'} has the id"
        elif ours.question and theirs.question and ours.question != theirs.question:
            reason = "the id has another question in B"
        elif not ours.boxes or not theirs.boxes:
            reason = f"{'B' if ours.boxes else 'A'} has no box"
        else:
            iou = union_iou(ours.boxes, theirs.boxes)
            cases.append(Case(id=name, source=source, iou=iou, a=ours.boxes, b=theirs.boxes))
            continue
        skipped.append(Dropped(id=name, reason=reason, detail=source))
    if not cases:
        raise InputError(f"No task can be compared; of {skipped[0].id!r}, {skipped[0].reason}.")
    cases.sort(key=lambda case: (case.iou, -_apart(case), case.id))
    ious, left_out = defaultdict(list), defaultdict[str, int](int)
    for case in cases:
        ious[case.source].append(case.iou)
    for row in skipped:
        left_out[row.detail] += 1
    return BoxAudit(
        overall=_agreement([case.iou for case in cases], len(skipped)),
        sources={
            name: _agreement(ious[name], left_out[name]) for name in sorted({*ious, *left_out})
        },
        cases=cases,
        skipped=skipped,
    )


def union_iou(a: Sequence[Box], b: Sequence[Box]) -> float:
    """Of the areas that two sets of boxes cover, so that one box may agree with its two halves."""
    xs, ys = (sorted({edge for box in [*a, *b] for edge in box[axis::2]}) for axis in (0, 1))
    column, row = ({edge: n for n, edge in enumerate(edges)} for edges in (xs, ys))
    covered = np.zeros((2, len(ys) - 1, len(xs) - 1), bool)
    for side, boxes in enumerate((a, b)):
        for x1, y1, x2, y2 in boxes:
            covered[side, row[y1] : row[y2], column[x1] : column[x2]] = True
    areas = np.outer(np.diff(np.array(ys, float)), np.diff(np.array(xs, float)))
    return float(areas[covered.all(0)].sum() / areas[covered.any(0)].sum())


def is_bare(path: Path) -> bool:
    """Whether this is a table of ids and boxes alone, as a labelling tool exports it."""
    if path.is_dir():
        return False
    try:
        with closing(read_rows(path, ["id"])) as rows:
            first = next(rows, None)
    except InputError:
        return False
    return not first or (first.values.keys().isdisjoint(["question", "query", "prompt", "what"]))


def _labelling(source: str | Path, by: str) -> Iterator[Labelled]:
    path = locate(source)
    if not is_bare(path):
        for task in load_tasks(path):
            cell = {"category": task.category, "group": task.group}.get(by, task.extra.get(by))
            question = _folded(task.question)
            yield Labelled(task.id, task.boxes, None if cell is None else str(cell), question)
        return
    rows: dict[str, Labelled] = {}
    for row in read_rows(path, ["id"]):
        name = row.key("id") or ""
        # Several rows of one id are several boxes.
        labelled = rows.setdefault(name, Labelled(name, [], row.text(by)))
        labelled.boxes.extend(read_boxes(row, "boxes"))
    if not any(row.boxes for row in rows.values()):
        raise InputError(f"{source} needs a column boxes, with [x1, y1, x2, y2] in pixels.")
    yield from rows.values()


def _folded(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")


def _apart(case: Case) -> float:
    """Among disjoint boxes, a near miss is less telling than another object."""
    return min(abs(complex(*a.centre) - complex(*b.centre)) for a in case.a for b in case.b)


def _agreement(ious: list[float], skipped: int) -> Agreement:
    return Agreement(
        compared=len(ious),
        skipped=skipped,
        median_iou=median(ious) if ious else None,
        disjoint=ious.count(0) / len(ious) if ious else None,
    )
