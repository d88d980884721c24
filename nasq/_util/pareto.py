"""Pareto dominance. A point is a sequence of scores, and lower scores are better.

One point dominates another if it is at least as good in every score, and better in one. So equal points do
not dominate each other.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def fronts(points: ArrayLike) -> Iterator[list[int]]:
    """Yield the indexes of the points of each non-dominated rank, the best rank first.

    The first rank has the points that no other dominates. The next has those that only these dominate.
    """
    scores = np.asarray(points, float)
    if not len(scores):
        return
    left = np.lexsort(scores.T[::-1])
    while len(left):
        # In this order, a point can be dominated only by one before it.
        front, undecided = [], left
        while len(undecided):
            front.append(int(undecided[0]))
            rest = undecided[1:]
            undecided = rest[~_dominates(scores[undecided[0]], scores[rest])]
        yield front
        left = left[~np.isin(left, front)]


def dominator_counts(points: ArrayLike) -> list[int]:
    """Return, for each point, how many of the others dominate it."""
    scores = np.asarray(points, float)
    return [int(_dominates(scores, point).sum()) for point in scores]


def _dominates(one: NDArray[Any], other: NDArray[Any]) -> Any:
    """Compare one point with each row of an array of points. Either argument may be the array."""
    return (one <= other).all(axis=-1) & (one < other).any(axis=-1)
