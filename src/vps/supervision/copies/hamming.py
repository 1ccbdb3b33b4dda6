"""Pairs of 64-bit hashes that differ in few bits, without comparing each with each."""

from collections.abc import Iterator
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import ArrayLike, NDArray

_EDGES = (0, 13, 26, 39, 52, 64)
_AT_ONCE = 1 << 18  # comparisons, so that a crowded bucket does not fill the memory


def close_pairs(ours: ArrayLike, theirs: ArrayLike, within: int) -> NDArray[np.int64]:
    """Sorted rows of a place in `ours`, a place in `theirs`, and their distance.

    A hash is cut into five parts. Two close hashes are within a fifth of the distance in at least
    one part, so only the buckets that near are searched.
    """
    left, right = np.asarray(ours, np.uint64), np.asarray(theirs, np.uint64)
    found = [np.empty(0, np.int64)]
    for part, (low, high) in enumerate(pairwise(_EDGES)):
        left_keys, right_keys = (
            (side >> low & (1 << high - low) - 1).astype(np.int64) for side in (left, right)
        )
        order = np.argsort(right_keys)
        ordered = right[order]
        starts = np.searchsorted(right_keys[order], np.arange((1 << high - low) + 1))
        for flips in _flips(high - low, (within - part) // (len(_EDGES) - 1)):
            keys = left_keys ^ flips
            for rows, places in _ranges(starts[keys], starts[keys + 1]):
                close = np.bitwise_count(left[rows] ^ ordered[places]) <= within
                found.append(rows[close] * len(right) + order[places[close]])
    rows, columns = np.divmod(np.unique(np.concatenate(found)), max(len(right), 1))
    return np.column_stack([rows, columns, np.bitwise_count(left[rows] ^ right[columns])])


def _flips(bits: int, most: int) -> Iterator[int]:
    for count in range(most + 1):
        yield from map(sum, combinations([1 << bit for bit in range(bits)], count))


def _ranges(
    starts: NDArray[np.int64], stops: NDArray[np.int64]
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
    """Each row beside each place from its start to its stop, a batch at a time."""
    counts = stops - starts
    cuts = np.searchsorted(np.cumsum(counts), np.arange(0, counts.sum(), _AT_ONCE))
    for first, last in pairwise([*np.unique(cuts), len(counts)]):
        some = counts[first:last]
        shifts = starts[first:last] - (np.cumsum(some) - some)
        yield np.arange(first, last).repeat(some), shifts.repeat(some) + np.arange(some.sum())
