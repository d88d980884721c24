"""The steps at which a trial is judged, and the points of its curve that the policy is given."""

import math
from collections.abc import Sequence

_LEAST_STEP = 2**-10
MOST_POINTS = 20


def rung_number(step: float | None) -> int:
    """Return a number that rises at each rung. Among whole steps, those are 0, 1, 2, 4, 8 and so on."""
    if step is None:
        return 0
    return 1 + math.floor(math.log2(max(step / _LEAST_STEP, 1)) + 1e-9)


def is_due(step: float | None, judged_step: float | None) -> bool:
    """Return whether a trial at `step` has reached a rung since it was last judged, at `judged_step`."""
    return rung_number(step) > rung_number(judged_step)


def steps_to_keep(steps: Sequence[float]) -> list[float]:
    """Return those of a trial's steps, in rising order, that describe its curve to the policy.

    They are the first step at or past each of the latest rungs, and the last step.
    """
    kept: list[float] = []
    for step in steps:
        if not kept or is_due(step, kept[-1]):
            kept.append(step)
    if kept and kept[-1] != steps[-1]:
        kept.append(steps[-1])
    return kept[-MOST_POINTS:]
