"""Choose the best architectures for a round of training, and the waiting train trials to cancel.

A waiting train trial is superseded, and can be cancelled, once its architecture is no longer among the best.
"""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Completion(NamedTuple):
    """A search trial that has ended and was not cancelled, with its finishing order and its score."""

    trial: int
    number: int
    """Its place in the job's finishing order, from 1."""
    score: float | None = None
    """Its value, negated where higher is better. None unless it succeeded."""


def top_of(completions: Iterable[Completion], size: int, after: float = math.inf) -> list[int]:
    """Return the ids of the best `size` succeeded trials among the first `after` to finish, the best first.

    The trial that finished earlier wins a tie.
    """
    ranked = sorted(
        (score, number, trial)
        for trial, number, score in completions
        if score is not None and number <= after
    )
    return [trial for _, _, trial in ranked[:size]]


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
