"""A job's results as the arrays that samplers learn from."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nasq._util.pareto import fronts
from nasq.samplers.base import MEASURED, Evaluation, History
from nasq.samplers.baseline import Baseline
from nasq.samplers.encoding.genome import Array, Genome
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import violation

_MOST_RANKED = 100
"""Non-dominated ranks are told apart until this many results have one. The rest share the next rank."""


class _Summary(NamedTuple):
    """What one result adds to the arrays of `Observations`."""

    values: list[float]
    is_feasible: bool
    is_broken: bool
    limited: list[float]
    """The values of the constraints' metrics."""


def _full_seconds(result: Evaluation) -> float:
    if result.state == "succeeded" and result.curve.seconds > 0:
        return result.curve.seconds
    return math.nan


class Observations:
    """The results of a job's measure and search trials as NumPy arrays, with one row for each result.

    A baseline outside the space has no row.
    """

    def __init__(self, spec: NasJobSpec, genome: Genome) -> None:
        self._spec, self._genome = spec, genome
        self._baseline = Baseline(spec)
        self._results_read = 0
        self.settled = 0
        """How many rows are results. The rows after them are the history's `predicted`."""
        self.rows = genome.encode([])
        self.hashes = genome.hashes(self.rows)
        self.values: Array = np.empty((0, len(spec.all_objectives)))
        """A column for each objective, signed so that higher is better. NaN where no value is reliable."""
        self.feasible: Array = np.empty(0, bool)
        """Whether each trial has a value of every objective, and is known to meet every constraint."""
        self.broken: Array = np.empty(0, bool)
        """Whether each trial failed, diverged or rejected itself without violating a constraint."""
        self.constraint_values: Array = np.empty((0, len(spec.constraints)))
        """The value of each constraint's metric, in one column for each constraint. NaN where it is missing.
        """
        self.is_measurement: Array = np.empty(0, bool)
        """Whether each result is from a measure trial that succeeded, so that a search trial follows."""
        self.seconds: Array = np.empty(0)
        """How long each succeeded search trial ran. NaN for the others, and where that is not known."""
        self._replaced_by: Array = np.empty(0)

    def __len__(self) -> int:
        return len(self.values)

    def update(self, history: History) -> None:
        """Append the results that the history has gained since the last call, and replace the predicted."""
        ended = self._in_space(history.results[self._results_read :])
        self._results_read = len(history.results)
        known, self.settled = self.settled, self.settled + len(ended)
        new = [*ended, *self._in_space(history.predicted)]
        if not new and known == len(self):
            return

        def extended(array: Array, added: Sequence[Any] | Array) -> Array:
            more = np.array(added, array.dtype).reshape(len(new), *array.shape[1:])
            return np.concatenate([array[:known], more])

        rows = self._genome.encode(result.params for result in new)
        summaries = [self._summarize(result) for result in new]
        self.rows = extended(self.rows, rows)
        self.hashes = extended(self.hashes, self._genome.hashes(rows))
        self.values = extended(self.values, [each.values for each in summaries])
        self.feasible = extended(self.feasible, [each.is_feasible for each in summaries])
        self.broken = extended(self.broken, [each.is_broken for each in summaries])
        self.constraint_values = extended(self.constraint_values, [each.limited for each in summaries])
        self.is_measurement = extended(self.is_measurement, [result.state == MEASURED for result in new])
        self.seconds = extended(self.seconds, [_full_seconds(result) for result in new])
        self._replaced_by = extended(self._replaced_by, np.full(len(new), np.inf))
        if not self.is_measurement.any():
            return
        for index in range(known, self.settled):
            same = np.flatnonzero(self.is_measurement[:index] & (self.hashes[:index] == self.hashes[index]))
            self._replaced_by[same] = self._replaced_by[same].clip(max=index)

    def current(self, count: int) -> Array:
        """Return whether each of the first `count` results is the latest of its architecture among them."""
        return self._replaced_by[:count] >= count

    def final(self) -> Array:
        """Return the indexes of the results that ended an architecture's search."""
        return np.flatnonzero(~self.is_measurement)

    def fitness(self, part: slice | Array) -> Array:
        """Return how good some of the results are, so that higher is better.

        That is the value of the one objective, or else the non-dominated rank among those results, negated.
        A result that lacks a value, or is not known to meet every constraint, gets minus infinity.
        """
        feasible, values = self.feasible[part], self.values[part]
        if values.shape[1] == 1:
            return np.where(feasible, values[:, 0], -np.inf)
        ranks, ranked = np.full(feasible.sum(), _MOST_RANKED), 0
        for rank, front in enumerate(fronts(-values[feasible])):
            ranks[front] = rank
            ranked += len(front)
            if ranked >= _MOST_RANKED:
                break
        fitness = np.full(len(values), -np.inf)
        fitness[feasible] = -ranks
        return fitness

    def _in_space(self, results: Sequence[Evaluation]) -> list[Evaluation]:
        return [result for result in results if not self._baseline.is_outside(result.params)]

    def _summarize(self, result: Evaluation) -> _Summary:
        spec = self._spec
        finite = {name: value for name, value in result.metrics.items() if math.isfinite(value)}
        constraint_values = [finite.get(each.metric, math.nan) for each in spec.constraints]
        violated = violation(spec.constraints, finite)
        values = [-each.score(finite.get(each.name, math.nan)) for each in spec.all_objectives]
        broken = not (result.state in ("succeeded", "stopped", MEASURED) or violated)
        if broken or result.state == "failed":
            values[0] = math.nan  # the others, such as a size, hold whatever became of the training
        is_complete = result.state != MEASURED and not any(map(math.isnan, values + constraint_values))
        return _Summary(values, is_complete and not violated, broken, constraint_values)
