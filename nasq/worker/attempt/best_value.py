"""The value of an objective with `use: best`. Does no I/O."""

import math

from nasq.spec.objective import MetricSpec


class BestValue:
    """Tracks the best value that a trial has reported for one objective. A finite value beats any other."""

    def __init__(self, objective: MetricSpec) -> None:
        self._objective = objective
        self._of_earlier_attempts: dict[float | None, float] = {}
        self._best_earlier = self._best_own = math.nan

    def recall(self, step: float, value: float) -> None:
        """Take in an earlier attempt's value. It counts until this attempt trains its step again."""
        self._of_earlier_attempts[step] = value
        self._best_earlier = min(value, self._best_earlier, key=self._score)

    def add(self, step: float | None, value: float) -> float:
        """Take in a value of this attempt, and return the best so far."""
        if self._of_earlier_attempts.pop(step, None) == self._best_earlier:
            self._best_earlier = min(self._of_earlier_attempts.values(), key=self._score, default=math.nan)
        self._best_own = min(value, self._best_own, key=self._score)
        return min(self._best_own, self._best_earlier, key=self._score)

    def _score(self, value: float) -> float:
        return self._objective.score(value) if math.isfinite(value) else math.inf
