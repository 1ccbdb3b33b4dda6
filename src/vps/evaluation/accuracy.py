"""Figures on right and wrong, in percent, from scored rows."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from pydantic import BaseModel

from vps.evaluation.rows import Row, by_id, groups_of, replicate_accuracies, share_right
from vps.evaluation.statistics import Interval, deviation, pass_at, percent, share_interval


class Accuracy(BaseModel):
    total: int  # episodes
    correct: int
    accuracy: float | None
    interval: Interval | None  # 95%


class Replicates(BaseModel):
    accuracies: list[float]  # of each whole replicate
    pass_at: dict[int, float]  # by k
    mixed: float  # questions that are right in some replicates and wrong in others
    disagreement: float  # the chance that two replicates of a question differ in being right


class Circular(BaseModel):
    """CircularEval: a question is right only if every rotation of its options is."""

    questions: int
    accuracy: float
    sd: float | None


def accuracy_of(rows: Sequence[Row]) -> Accuracy:
    questions = list(by_id(rows).values())
    groups = groups_of([replicates[0] for replicates in questions])
    interval = share_interval([share_right(replicates) for replicates in questions], groups)
    correct = sum(bool(row.correct) for row in rows)
    return Accuracy(
        total=len(rows),
        correct=correct,
        accuracy=percent(correct, len(rows)),
        interval=interval and (100 * interval[0], 100 * interval[1]),
    )


def by_category(rows: Sequence[Row]) -> dict[str, Accuracy]:
    categories = defaultdict(list)
    for row in rows:
        categories[row.category or "(none)"].append(row)
    if not any(row.category for row in rows):
        return {}
    return {name: accuracy_of(categories[name]) for name in sorted(categories)}


def over_replicates(rows: Sequence[Row]) -> Replicates | None:
    counts = [(len(own), sum(bool(row.correct) for row in own)) for own in by_id(rows).values()]
    tries = min((n for n, _ in counts), default=0)
    if tries < 2:
        return None
    return Replicates(
        accuracies=replicate_accuracies(rows),
        pass_at={
            k: 100 * fmean(pass_at(k, n, right) for n, right in counts) for k in range(1, tries + 1)
        },
        mixed=100 * fmean(0 < right < n for n, right in counts),
        disagreement=100 * fmean(2 * right * (n - right) / (n * (n - 1)) for n, right in counts),
    )


def circular(rows: Sequence[Row]) -> Circular | None:
    """Over the questions that have all their rotations."""
    rotations = defaultdict(list)
    for row in rows:
        if row.rotation_of:
            rotations[row.replicate, row.rotation_of].append(row)
    replicates = defaultdict(list)
    for (replicate, _), own in rotations.items():
        if len(own) >= own[0].options:
            replicates[replicate].append(all(row.correct for row in own))
    if not replicates:
        return None
    questions = max(map(len, replicates.values()))
    accuracies = [100 * fmean(own) for own in replicates.values() if len(own) == questions]
    return Circular(questions=questions, accuracy=fmean(accuracies), sd=deviation(accuracies))
