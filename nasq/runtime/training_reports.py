"""The reports of one training, and which of its steps is best. Does no I/O."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from nasq.runtime.values import best_step


class TrainingReports:
    """The lines that a training has written to the metrics file, and the curve of the job's metric.

    Args:
        objectives: The goal of each objective, with the job's metric first. A trial for debugging has none.
        lines: The lines so far.
    """

    def __init__(self, objectives: Mapping[str, str], lines: Iterable[dict[str, Any]] = ()) -> None:
        self.metric, self.goal = next(iter(objectives.items()), ("", "maximize"))
        self.lines: list[dict[str, Any]] = []
        self.curve: dict[float, float] = {}
        self.count = 0  # of the lines with the job's metric
        self._next_step = 0
        for line in lines:
            self.add(line)

    def add(self, line: dict[str, Any]) -> float | None:
        """Record a line. Return its step if it has the job's metric, and otherwise None."""
        if self.metric not in line:
            self.lines.append(line)
            return None
        step: float = line.get("step", self._next_step)
        self._next_step = math.floor(step) + 1
        self.count += 1
        self.curve[step] = line[self.metric]
        self.lines.append({**line, "step": step})
        return step

    def best_of(self, steps: Iterable[float]) -> float | None:
        """Return the one of `steps` that the worker would choose, or None if none has a finite value."""
        return best_step({step: self.curve[step] for step in steps if step in self.curve}, self.goal)

    def without_better_than(self, step: float | None) -> TrainingReports:
        """Leave out the steps that beat `step`, so that it is the best. With None, no step is left."""
        beaten_by = {each for each in self.curve if step is None or self.best_of([step, each]) != step}
        lines = [line for line in self.lines if line.get("step") not in beaten_by]
        return TrainingReports({self.metric: self.goal}, lines)

    def values_at(self, step: float) -> dict[str, Any]:
        """Return the numbers that were reported for a step, by name."""
        values: dict[str, Any] = {}
        for line in self.lines:
            if line.get("step") == step:
                values.update(line)
        return {name: value for name, value in values.items() if name != "step" and isinstance(value, float)}
