"""Choose the best architectures for a round of training, and the waiting train trials to cancel.

A waiting train trial is superseded, and can be cancelled, once its architecture is no longer among the best.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from nasq.policies.hypervolume import by_hypervolume


class Completion(NamedTuple):
    """A search trial that has ended and was not cancelled, with its finishing order and its scores."""

    trial: int
    number: int
    """Its place in the job's finishing order, from 1."""
    scores: Sequence[float] = ()
    """Its value of each objective, negated where higher is better. Empty unless it succeeded."""


def top_of(completions: Iterable[Completion], size: int, after: float = math.inf) -> list[int]:
    """Return the ids of the best `size` succeeded trials among the first `after` to finish, the best first.

    Several objectives are compared by non-dominated rank. Within a rank, the best by the first objective
    comes first, and then each time the one that adds most hypervolume. The earlier trial wins any tie.
    """
    ranked = _succeeded(completions, after)
    if not ranked or len(ranked[0].scores) == 1:
        return [each.trial for each in sorted(ranked, key=lambda each: each.scores[0])[:size]]
    from nasq._util.pareto import fronts  # NumPy is slow to import

    ranks = ([ranked[index] for index in sorted(front)] for front in fronts([e.scores for e in ranked]))
    in_order = (rank[index].trial for rank in ranks for index in by_hypervolume([e.scores for e in rank]))
    return list(islice(in_order, size))


def may_be_in_top(completions: Iterable[Completion], size: int, after: float = math.inf) -> list[int]:
    """Return the ids of the trials that are in the top `size`, or that later completions could move there.

    With several objectives, a newcomer can push two trials down a rank and so make room for a third. Only a
    trial that `size` others dominate is out for good. Leaving such trials out never changes `top_of`.
    """
    ranked = _succeeded(completions, after)
    if not ranked or len(ranked[0].scores) == 1:
        return top_of(ranked, size)
    from nasq._util.pareto import dominator_counts

    counts = dominator_counts([each.scores for each in ranked])
    return [each.trial for each, count in zip(ranked, counts, strict=True) if count < size]


def front_of(completions: Iterable[Completion]) -> list[int]:
    """Return the ids of the succeeded trials that no other dominates, the best by the first objective first.

    With one objective, that is the best trial alone.
    """
    ranked = sorted(_succeeded(completions, math.inf), key=lambda each: tuple(each.scores))
    on_front = set(may_be_in_top(ranked, 1))
    return [each.trial for each in ranked if each.trial in on_front]


def _succeeded(completions: Iterable[Completion], after: float) -> list[Completion]:
    found = (each for each in completions if each.scores and each.number <= after)
    return sorted(found, key=lambda each: each.number)


def superseded(parents: Mapping[int, int], top: list[int], size: int) -> dict[int, str]:
    """Return the waiting train trials whose architectures are no longer among the best, each with a reason.

    The `skip_superseded` option cancels these. `parents` maps each waiting train trial to the search trial
    that it was promoted from, and `top` is the best `size` search trials now.
    """
    return {
        trial: f"superseded: search trial {parent} left the top {size}"
        for trial, parent in parents.items()
        if parent not in top
    }
