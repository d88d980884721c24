"""Rank correlation, which shows whether search trials rank architectures as full training does."""

import statistics
from collections.abc import Sequence

from nasq.spec.objective import ranks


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
