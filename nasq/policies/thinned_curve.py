"""Follow a running trial's reports, and keep the few points of its curve that the stopping policy needs."""

import math
from itertools import takewhile
from typing import NamedTuple

from nasq.policies.result import Reports
from nasq.policies.stopping.rungs import steps_to_keep
from nasq.runtime.values import best_step


class CurveReport(NamedTuple):
    """What the ledger stores of a running trial for the stopping policy."""

    points: tuple[tuple[float, float], ...]
    """Some of its settled steps, each with the value of the job's metric in its result at that step."""
    seconds: float
    """How long it had run at the last of them, over its attempts."""
    has_checkpoint: bool = False
    """Whether a suspension would lose little of its training."""
    is_due: bool = False
    """Whether it has reached a rung, and has not been judged there."""
    repeats_steps: bool = False
    """Whether it reports a step several times, so that its current step's value is provisional."""


class ThinnedCurve:
    """The result of one attempt's trial at each step of `steps_to_keep`.

    An update reads only the new steps, unless the trial has gone back.
    """

    def __init__(self) -> None:
        self.points: tuple[tuple[float, float], ...] = ()
        self._best: dict[float, float] = {}  # the best step so far, if any value was finite
        self._last_value = math.nan
        self._drops: int | None = None

    @property
    def step(self) -> float | None:
        """The last step that is settled."""
        if not self.points:
            return None
        return self.points[-1][0]

    def update(self, reports: Reports, *, is_settled: bool) -> None:
        """Take in the trial's new steps. The current one is left out unless it `is_settled`."""
        metric, current = reports.metric, reports.step
        if current is None or reports.is_measured(metric.name):
            return
        curve, last = reports.curve(metric.name), self.step
        if last is None or self._has_gone_back(reports, last):
            self.points, self._best, self._drops = (), {}, reports.drops
            new = sorted(step for step in curve if step <= current)
        else:
            new = sorted(takewhile(lambda step: step > last, reports.newest_steps()))
        if not is_settled:
            new = [step for step in new if step != current]
        if not new:
            return
        values = dict(self.points)
        kept = steps_to_keep([*values, *new])
        for step in new:
            value = self._last_value = curve[step]
            if metric.use == "best":
                value = self._best_so_far(step, value, metric.goal)
            values[step] = value
        self.points = tuple((step, values[step]) for step in kept)

    def _has_gone_back(self, reports: Reports, last: float) -> bool:
        """Return whether a step that has been taken in has been dropped, or reported again."""
        assert reports.step is not None
        if reports.drops != self._drops or reports.step < last:
            return True
        value = reports.curve(reports.metric.name).get(last, self._last_value)
        return repr(value) != repr(self._last_value)  # compared as text, since NaN never equals itself

    def _best_so_far(self, step: float, value: float, goal: str) -> float:
        candidates = self._best | {step: value}
        best = best_step(candidates, goal)
        if best is None:
            return value
        self._best = {best: candidates[best]}
        return candidates[best]
