"""Paired comparison of two sets of results. Differences are B minus A."""

from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import BaseModel

from vps.errors import InputError
from vps.evaluation.results import Results, read_results
from vps.evaluation.rows import (
    Grouping,
    Names,
    Row,
    by_id,
    groups_of,
    read_names,
    replicate_deviation,
    share_right,
)
from vps.evaluation.statistics import Interval, bootstrap, flip_test, mcnemar, pass_at

Replicates = list[Row]
Finishers = Literal["both", "only_a", "only_b", "neither"]


class Side(BaseModel):
    name: str
    accuracy: float
    sd: float | None
    rows: int  # before any were left out
    episodes: int


class Contrast(BaseModel):
    a: float
    b: float
    difference: float
    interval: Interval | None


class Tally(BaseModel):
    """Rows on which B does better than A, worse, or the same."""

    wins: int
    losses: int
    ties: int


class Completion(Contrast, Tally):
    mcnemar_p: float


class Part(Tally):
    rows: int
    net: float  # right answers that B gains on these rows


class Comparison(Tally):
    """Accuracies, passes and completion are in percent, and their differences in points."""

    version: Literal[1] = 1
    a: Side
    b: Side
    difference: float
    interval: Interval | None
    mcnemar_p: float
    better: Literal["a", "b"] | None  # None: these rows do not tell
    rows: int
    groups: int
    k: int  # the fewest replicates that any row has
    pass_at_k: Contrast | None
    tool_calls: Contrast | None
    completion: Completion | None
    by_completion: dict[Finishers, Part] | None
    notes: list[str]


class Paired:
    """Several results on the same rows. Each side lists each row's replicates."""

    def __init__(
        self,
        results: Sequence[Results],
        common: bool = False,
        exclude: Names = (),
        by: Grouping = "group",
    ) -> None:
        self.notes: list[str] = []
        sides = [by_id(each.rows) for each in results]
        self.sizes, names = [len(side) for side in sides], set(read_names(exclude))
        excluded = {row.id for each in results for row in each.rows if row.listed_in(names)}
        everywhere = set.intersection(*map(set, sides)) - excluded
        ids = sorted(
            key for key in everywhere if len({s[key][0].question for s in sides} - {None}) < 2
        )
        odd = set().union(*sides) - excluded - set(ids)
        sizes = " and ".join(f"{r.name} has {n}" for r, n in zip(results, self.sizes, strict=True))
        if not ids:
            raise InputError(f"There is no row in common ({sizes}); ids and questions must agree.")
        if odd and not common:
            how = "asks another question" if min(odd) in everywhere else "is missing"
            raise InputError(
                f"The rows differ: {sizes}, and {min(odd)!r} {how} in one of them; "
                f"--common compares the {len(ids)} that they share."
            )
        if names:
            self.notes.append(f"The list excludes {len(excluded)} rows ({sizes}).")
        if odd:
            self.notes.append(f"Only the {len(ids)} rows in common are compared ({sizes}).")
        self.sides = [[side[key] for key in ids] for side in sides]
        # A table may name no groups, so take the side that ties the most rows together.
        groupings = (groups_of([own[0] for own in side], by) for side in self.sides)
        self.groups = min(groupings, key=lambda groups: len(set(groups)))

    def values(self, measure: Callable[[Replicates], float]) -> list[list[float]]:
        return [[measure(replicates) for replicates in side] for side in self.sides]

    def contrast(self, a: Sequence[float], b: Sequence[float]) -> Contrast:
        differences = [second - first for first, second in zip(a, b, strict=True)]
        interval = bootstrap(differences, self.groups)
        return Contrast(a=fmean(a), b=fmean(b), difference=fmean(differences), interval=interval)

    def better(
        self, a: Sequence[float], b: Sequence[float], interval: Interval | None
    ) -> Literal["a", "b"] | None:
        """On few rows a bootstrap is too sure of itself, so an exact test must agree."""
        differences = [second - first for first, second in zip(a, b, strict=True)]
        return leader(interval) if flip_test(differences, self.groups) <= 0.05 else None


def leader(interval: Interval | None) -> Literal["a", "b"] | None:
    """The side that is ahead over the whole of an interval of B minus A."""
    low, high = interval or (0, 0)
    return "b" if low > 1e-9 else "a" if high < -1e-9 else None


def percent_right(replicates: Replicates) -> float:
    return 100 * share_right(replicates)


def compare(
    a: str | Path,
    b: str | Path,
    *,
    common: bool = False,
    exclude: Names = (),
    by: Grouping = "group",
) -> Comparison:
    """`a` and `b` are run folders or tables. `common` allows rows that only one of them has."""
    results = [read_results(a), read_results(b)]
    paired = Paired(results, common, exclude, by)
    rows = [[row for replicates in side for row in replicates] for side in paired.sides]
    right = paired.values(percent_right)
    accuracy, tally = paired.contrast(*right), _tally(*right)
    sides = [
        Side(
            name=r.name,
            accuracy=fmean(values),
            sd=replicate_deviation(own),
            rows=n,
            episodes=len(own),
        )
        for r, values, own, n in zip(results, right, rows, paired.sizes, strict=True)
    ]
    k = min(len(replicates) for side in paired.sides for replicates in side)
    passes = tool_calls = completion = by_completion = None
    if k > 1:
        passes = paired.contrast(
            *paired.values(
                lambda own: 100 * pass_at(k, len(own), sum(bool(r.correct) for r in own))
            )
        )
    if all(row.tool_calls is not None for own in rows for row in own):
        tool_calls = paired.contrast(*paired.values(lambda o: fmean(r.tool_calls or 0 for r in o)))
    if all(row.completed is not None for own in rows for row in own):
        ended = paired.values(lambda own: 100 * fmean(bool(row.completed) for row in own))
        counts = _tally(*ended)
        p = mcnemar(counts.wins, counts.losses)
        completion = Completion(**dict(paired.contrast(*ended)), **dict(counts), mcnemar_p=p)
        by_completion = _by_completion(right, ended)
    return Comparison(
        **dict(tally),
        a=sides[0],
        b=sides[1],
        difference=accuracy.difference,
        interval=accuracy.interval,
        mcnemar_p=mcnemar(tally.wins, tally.losses),
        better=paired.better(right[0], right[1], accuracy.interval),
        rows=len(paired.groups),
        groups=len(set(paired.groups)),
        k=k,
        pass_at_k=passes,
        tool_calls=tool_calls,
        completion=completion,
        by_completion=by_completion,
        notes=paired.notes + _cautions(results),
    )


def _tally(a: Sequence[float], b: Sequence[float]) -> Tally:
    wins = sum(y > x for x, y in zip(a, b, strict=True))
    losses = sum(y < x for x, y in zip(a, b, strict=True))
    return Tally(wins=wins, losses=losses, ties=len(a) - wins - losses)


def _by_completion(right: list[list[float]], ended: list[list[float]]) -> dict[Finishers, Part]:
    """A side has completed a row if all of the row's replicates ended with an answer."""
    kinds: dict[Finishers, tuple[bool, bool]] = {
        "both": (True, True),
        "only_a": (True, False),
        "only_b": (False, True),
        "neither": (False, False),
    }
    finished = [(x == 100, y == 100) for x, y in zip(*ended, strict=True)]
    parts = {}
    for name, kind in kinds.items():
        a, b = ([v for v, own in zip(side, finished, strict=True) if own == kind] for side in right)
        parts[name] = Part(**dict(_tally(a, b)), rows=len(a), net=(sum(b) - sum(a)) / 100)
    return parts


def _cautions(results: Sequence[Results]) -> list[str]:
    notes = [f"{r.name} has {r.missing} episodes left to run." for r in results if r.missing]
    for each in results:
        labels, ids = {row.replicate for row in each.rows}, {row.id for row in each.rows}
        if not each.missing and len(each.rows) < len(labels) * len(ids):
            notes.append(
                f"Not every row of {each.name} has all of the replicates {sorted(labels)[:8]}; "
                "its deviation counts only those that are whole."
            )
    images = {row.image for each in results for row in each.rows if row.image}
    if len(images) == 1:
        notes.append("Every question is about one image, so the result holds for that one alone.")
    if len(scorers := {r.scorer for r in results if r.scorer}) > 1:
        notes.append(f"The scorers differ ({' and '.join(sorted(scorers))}); see vps score.")
    return notes
