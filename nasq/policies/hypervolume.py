"""Order the points of one Pareto front so that the first few cover it well. Lower scores are better.

The hypervolume of some points is the size of the region that they dominate, up to a reference point. All
arithmetic is exact, so that every machine finds the same order and equal gains are really ties.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction

_Box = tuple[int, ...]
"""A point's distances from the reference point."""

_MARGIN = Fraction(1, 10)
"""The reference point lies this share of each score's range beyond its worst value."""


def by_hypervolume(points: Sequence[Sequence[float]]) -> Iterator[int]:
    """Yield the index of the point with the best first score, then each time of the one that adds most.

    Of equals, the point with the lower index goes first.
    """
    boxes = list(zip(*map(_distances, zip(*points, strict=True)), strict=True))
    first = min(range(len(points)), key=lambda index: points[index][0])
    yield first
    chosen = [boxes[first]]
    # A point's gain only shrinks as others are chosen, so its last known gain is a bound.
    bounds = sorted((-math.prod(box), index) for index, box in enumerate(boxes) if index != first)
    while bounds:
        index = heapq.heappop(bounds)[1]
        entry = (-_gain(boxes[index], chosen), index)
        if bounds and bounds[0] < entry:
            heapq.heappush(bounds, entry)
        else:
            chosen.append(boxes[index])
            yield index


def _distances(scores: Sequence[float]) -> list[int]:
    """Return how far each score is from the reference point's, in a unit that makes them all whole."""
    exact = list(map(Fraction, scores))
    reference = max(exact) + (_MARGIN * (max(exact) - min(exact)) or 1)
    unit = math.lcm(reference.denominator, *(each.denominator for each in exact))
    return [int((reference - each) * unit) for each in exact]


def _gain(box: _Box, others: list[_Box]) -> int:
    """Return the volume of the part of a box that none of the others covers."""
    return math.prod(box) - _volume([tuple(map(min, box, other)) for other in others])


def _volume(boxes: list[_Box]) -> int:
    """Return the volume of the union of boxes, as the sum of what each adds to the longer ones."""
    if not boxes or len(boxes[0]) == 1:
        return max(boxes, default=(0,))[0]
    volume = 0
    bases: list[_Box] = []
    for length, *base in sorted(boxes, reverse=True):
        if not any(all(map(int.__le__, base, other)) for other in bases):
            volume += length * _gain(tuple(base), bases)
            bases.append(tuple(base))
    return volume
