"""The rungs of early stopping. The ledger compares the trials at each, in `halving.lua`."""

import math
from collections.abc import Mapping

from nasq.spec.job import EarlyStopping
from nasq.spec.objective import MetricSpec

_LAST_STEP = 2**53


def rung_of(step: int, rule: EarlyStopping) -> int | None:
    """The highest rung that this step has reached."""
    if not rule.first_step <= step < _LAST_STEP:
        return None
    rung = rule.first_step
    while rung * rule.factor <= step:
        rung *= rule.factor
    return rung


def marks(
    curve: Mapping[int, float], rule: EarlyStopping, metric: MetricSpec
) -> list[tuple[int, int, float]]:
    """For each rung on a piece of a curve: the rung, the first step there, and that step's score."""
    found: dict[int, tuple[int, int, float]] = {}
    for step, value in sorted(curve.items()):
        if rung := rung_of(step, rule):
            found.setdefault(rung, (rung, step, metric.score(value) if math.isfinite(value) else math.inf))
    return list(found.values())
