"""Rank correlation, which shows whether search trials rank architectures as full training does."""

import statistics
from bisect import bisect_left, bisect_right
from collections.abc import Sequence


def spearman(pairs: Sequence[tuple[float, float]]) -> float | None:
    """Return Spearman's rank correlation of the pairs, from -1 to 1.

    Return None if one side is constant, or if there are fewer than three pairs: two always agree or disagree
    fully.
    """
    if len(pairs) < 3:
        return None
    first, second = map(ranks, zip(*pairs, strict=True))
    if len(set(first)) == 1 or len(set(second)) == 1:
        return None
    return round(statistics.correlation(first, second), 12)


def ranks(values: Sequence[float]) -> list[float]:
    """Return the rank of each value. Equal values share the mean of their ranks."""
    ordered = sorted(values)
    return [(bisect_left(ordered, value) + bisect_right(ordered, value)) / 2 for value in values]
