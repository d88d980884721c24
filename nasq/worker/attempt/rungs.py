"""A search trial's way up the rungs of early stopping. Pure."""

import math
from collections.abc import Mapping

from nasq.ledger.messages import RungReport
from nasq.policies.pruning import marks, rung_of
from nasq.spec.job import EarlyStopping, NasJobSpec


class RungTracker:
    def __init__(self, spec: NasJobSpec, rule: EarlyStopping) -> None:
        self._spec, self._rule = spec, rule
        self._rung: int | None = None

    def has_risen(self, step: int | None) -> bool:
        """Whether the step is on another rung than at the last call."""
        before, self._rung = self._rung, rung_of(step or 0, self._rule)
        return self._rung != before

    def climb(
        self, points: Mapping[tuple[int, str], float], latest: Mapping[str, float]
    ) -> RungReport | None:
        metric, limits = self._spec.metric, self._spec.constraints
        curve = {step: value for (step, name), value in points.items() if name == metric.name}
        if not (found := marks(curve, self._rule, metric)):
            return None
        doubtful = any(limit.breach(latest.get(limit.metric, math.nan)) for limit in limits)
        return RungReport(marks=found, step=max(curve), factor=self._rule.factor, doubtful=doubtful)
