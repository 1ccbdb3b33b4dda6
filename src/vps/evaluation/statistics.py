"""Estimates and their error bars. Whatever the data cannot tell is None, never zero."""

import math
from collections.abc import Hashable, Sequence
from statistics import NormalDist, stdev

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 10_000
Interval = tuple[float, float]


def percent(part: float, whole: float) -> float | None:
    return 100 * part / whole if whole else None


def deviation(values: Sequence[float]) -> float | None:
    """The sample standard deviation."""
    return stdev(values) if len(values) > 1 else None


def pass_at(k: int, tries: int, successes: int) -> float:
    """The chance that k of a question's tries, drawn without replacement, hold a success."""
    return 1 - math.comb(tries - successes, k) / math.comb(tries, k)


def share_interval(shares: Sequence[float], groups: Sequence[Hashable]) -> Interval | None:
    """Wilson's 95% interval for the mean of `shares`, at the sample size that their groups leave.

    A bootstrap would give no width at all to a run that is all right or all wrong.
    """
    sums, sizes = _by_group(shares, groups)
    count = len(sums)
    if count < 2:
        return None
    share = float(sums.sum() / sizes.sum())
    variance = float(((sums - share * sizes) ** 2).sum() / sizes.sum() ** 2) * count / (count - 1)
    n = min(share * (1 - share) / variance, len(shares)) if variance > 1e-12 else count
    z = NormalDist().inv_cdf(0.975)
    centre = (share + z**2 / (2 * n)) / (1 + z**2 / n)
    half = z * math.sqrt(share * (1 - share) / n + z**2 / (4 * n**2)) / (1 + z**2 / n)
    return max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))


def bootstrap(
    values: Sequence[float], groups: Sequence[Hashable], resamples: int = RESAMPLES
) -> Interval | None:
    """The 95% percentile interval for the mean of `values`, resampling whole groups."""
    sums, sizes = _by_group(values, groups)
    count = len(sums)
    if count < 2:
        return None
    # Groups with the same sum and size are interchangeable, and there are few such kinds. Drawing
    # how many of each kind is the same bootstrap, at a cost that does not grow with the rows.
    kinds, repeats = np.unique(np.column_stack([sums.round(9), sizes]), axis=0, return_counts=True)
    random = np.random.default_rng(0)
    batch = max(1, 250_000 // len(kinds))
    means = []
    for start in range(0, resamples, batch):
        draws = random.multinomial(count, repeats / count, min(batch, resamples - start))
        means.append((draws * kinds[:, 0]).sum(axis=1) / (draws * kinds[:, 1]).sum(axis=1))
    low, high = np.quantile(np.concatenate(means), [0.025, 0.975])
    return float(low), float(high)


def flip_test(differences: Sequence[float], groups: Sequence[Hashable]) -> float:
    """The chance of a total this far from zero, were each group's sign a coin's toss.

    It is McNemar's test carried over to groups and replicates, and holds for however few.
    """
    sums, _ = _by_group(differences, groups)
    sizes, repeats = np.unique(np.abs(sums).round(9), return_counts=True)
    random, totals = np.random.default_rng(0), np.zeros(RESAMPLES)
    for size, count in zip(sizes, repeats, strict=True):
        totals += size * (2 * random.binomial(count, 0.5, RESAMPLES) - count)
    return float((np.abs(totals) >= abs(sums.sum()) - 1e-6).mean())


def mcnemar(wins: int, losses: int) -> float:
    """The exact two-sided p-value for these counts of discordant rows."""
    from scipy.special import bdtr

    if abs(wins - losses) <= 1:
        return 1.0
    return 2 * float(bdtr(min(wins, losses), wins + losses, 0.5))


def auc(positives: Sequence[float], negatives: Sequence[float]) -> float | None:
    """The chance that a positive scores above a negative; ties count half."""
    if not positives or not negatives:
        return None
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives, "left")
    not_above = np.searchsorted(ordered, positives, "right")
    return float((below.mean() + not_above.mean()) / 2 / len(negatives))


def _by_group(
    values: Sequence[float], groups: Sequence[Hashable]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    numbers: dict[Hashable, int] = {}
    index = np.array([numbers.setdefault(group, len(numbers)) for group in groups], dtype=int)
    return np.bincount(index, values).astype(float), np.bincount(index).astype(float)
