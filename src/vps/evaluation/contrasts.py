"""The cells of a matrix, and the paired differences between them."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel

from vps.evaluation.comparing import Paired, percent_right
from vps.evaluation.results import read_results
from vps.evaluation.statistics import Interval
from vps.evaluation.summary import Summary

Factor = Literal["strategy", "main", "reader", "both roles", "role interaction"]


class Arm(NamedTuple):
    main: str
    reader: str | None  # None where the strategy has no readers
    strategy: str


class Cell(BaseModel):
    tasks: str
    arm: Arm
    folder: Path
    summary: Summary


class Effect(BaseModel):
    """What changing `factor` from `a` to `b` does to accuracy, in points.

    The role interaction is what changing both roles does, beyond the sum of changing each.
    """

    tasks: str
    factor: Factor
    a: Arm
    b: Arm
    difference: float
    interval: Interval | None
    better: Literal["a", "b"] | None


class Matrix(BaseModel):
    version: Literal[1] = 1
    cells: list[Cell]
    contrasts: list[Effect]
    notes: list[str]


def matrix_of(cells: list[Cell], exclude: Sequence[str] = ()) -> Matrix:
    effects, notes = [], []
    for tasks in dict.fromkeys(cell.tasks for cell in cells):
        own = [cell for cell in cells if cell.tasks == tasks]
        # A folder may hold more rows than the others, from an earlier, higher limit.
        paired = Paired([read_results(cell.folder) for cell in own], common=True, exclude=exclude)
        if (rows := len(paired.groups)) < max(paired.sizes):
            notes.append(
                f"Differences on {tasks} count {rows} rows, which all runs share and none "
                f"excludes; accuracies count each run's own, up to {max(paired.sizes)}."
            )
        right = dict(zip((cell.arm for cell in own), paired.values(percent_right), strict=True))
        for factor, a, b in _pairs(list(right)):
            expected = right[a]
            if factor == "role interaction":
                each = right[a._replace(main=b.main)], right[a._replace(reader=b.reader)]
                expected = [x + y - base for x, y, base in zip(*each, right[a], strict=True)]
            contrast = paired.contrast(expected, right[b])
            effects.append(
                Effect(
                    tasks=tasks,
                    factor=factor,
                    a=a,
                    b=b,
                    difference=contrast.difference,
                    interval=contrast.interval,
                    better=paired.better(expected, right[b], contrast.interval),
                )
            )
    return Matrix(cells=cells, contrasts=effects, notes=notes)


def _pairs(arms: Sequence[Arm]) -> Iterator[tuple[Factor, Arm, Arm]]:
    """Each strategy against every earlier one, and each model against the first in its role."""
    for a, b in combinations(arms, 2):
        same_reader = a.reader == b.reader or None in (a.reader, b.reader)
        if a.strategy != b.strategy and a.main == b.main and same_reader:
            yield "strategy", a, b
    for b in arms:
        peers = [arm for arm in arms if arm.strategy == b.strategy]
        same_reader_first = next(arm for arm in peers if arm.reader == b.reader)
        same_main_first = next(arm for arm in peers if arm.main == b.main)
        if same_reader_first != b:
            yield "main", same_reader_first, b
        if same_main_first != b:
            yield "reader", same_main_first, b
        if peers[0].main != b.main and peers[0].reader != b.reader:
            yield "both roles", peers[0], b
            if b not in (same_reader_first, same_main_first):
                yield "role interaction", peers[0], b
