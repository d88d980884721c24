"""The value of an objective with `use: best`. Does no I/O."""

import math

from nasq.spec.objective import MetricSpec


class BestValue:
    """Tracks the best value that a trial has reported for one objective. A finite value beats any other."""

    def __init__(self, objective: MetricSpec) -> None:
        self._objective = objective
        self._by_step: dict[float | None, float] = {}
        self._best = math.nan

    def add(self, step: float | None, value: float) -> float:
        """Take in a value, and return the best so far. A repeated step replaces its earlier value."""
        earlier = self._by_step.get(step, math.nan)
        self._by_step[step] = min(value, earlier, key=self._score) if step is None else value
        rivals = self._by_step.values() if earlier == self._best else (value, self._best)
        self._best = min(rivals, key=self._score)
        return self._best

    def _score(self, value: float) -> float:
        return self._objective.score(value) if math.isfinite(value) else math.inf
