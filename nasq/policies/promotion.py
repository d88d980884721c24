"""Which architectures a round promotes, and which of the trials that wait for them are superseded."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Completion(NamedTuple):
    """A search trial that has ended and was not cancelled, with its place in that order and its score."""

    trial: int
    number: int
    """1 for the job's first completion."""
    score: float | None = None
    """Its value, negated where higher is better. None unless it succeeded."""


def top_of(completions: Iterable[Completion], size: int, after: float = math.inf) -> list[int]:
    """Return the ids of the best `size` succeeded trials among the first `after` completions, the best first.

    The earlier completion wins a tie.
    """
    ranked = sorted(
        (score, number, trial)
        for trial, number, score in completions
        if score is not None and number <= after
    )
    return [trial for _, _, trial in ranked[:size]]


def superseded(parents: Mapping[int, int], top: list[int], size: int) -> dict[int, str]:
    """Return the waiting train trials that `skip_superseded` cancels, each with the reason.

    `parents` gives each waiting train trial's search trial, and `top` is the best `size` search trials now.
    """
    return {
        trial: f"superseded: search trial {parent} left the top {size}"
        for trial, parent in parents.items()
        if parent not in top
    }
