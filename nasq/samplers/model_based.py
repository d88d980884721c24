"""The base class of the samplers that learn from results, and the arrays that they learn from."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from random import Random

import numpy as np

from nasq.samplers.base import History, Result
from nasq.samplers.encoding.genome import Array, Genome
from nasq.samplers.random import RandomSampler
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import violation
from nasq.spec.values import Params, fingerprint


class Observations:
    """The results of a job's search trials as NumPy arrays, with one row for each result."""

    def __init__(self, spec: NasJobSpec, genome: Genome) -> None:
        self._spec, self._genome = spec, genome
        self.rows = genome.encode([])
        self.hashes = genome.hashes(self.rows)
        self.values: Array = np.empty(0)
        """The metric's values, signed so that higher is better. NaN where there is no reliable value."""
        self.feasible: Array = np.empty(0, bool)
        """Whether each trial has a value, and is known to meet every constraint."""
        self.broken: Array = np.empty(0, bool)
        """Whether each trial failed, diverged or rejected itself without violating a constraint."""
        self.constraint_values: Array = np.empty((0, len(spec.constraints)))
        """The value of each constraint's metric, in one column for each constraint. NaN where it is missing.
        """

    def __len__(self) -> int:
        return len(self.values)

    def update(self, history: History) -> None:
        """Append the results that the history has gained since the last call."""
        if not (new := history.results[len(self) :]):
            return
        rows = self._genome.encode(result.params for result in new)
        values, feasible, broken, constraint_values = zip(*map(self._summarize, new), strict=True)
        self.rows = np.vstack([self.rows, rows])
        self.hashes = np.append(self.hashes, self._genome.hashes(rows))
        self.values = np.append(self.values, values)
        self.feasible = np.append(self.feasible, feasible)
        self.broken = np.append(self.broken, broken)
        self.constraint_values = np.vstack([self.constraint_values, constraint_values])

    def fitness(self, part: slice) -> Array:
        """Return the metric's values for a slice of the results, signed so that higher is better.

        A result that has no value, or is not known to meet every constraint, gets minus infinity.
        """
        return np.where(self.feasible[part], self.values[part], -np.inf)

    def _summarize(self, result: Result) -> tuple[float, bool, bool, list[float]]:
        """Return what one trial's result adds to the arrays.

        That is: its metric value, whether it is feasible, whether it is broken (it failed, diverged or
        rejected itself), and the values of the constraints' metrics.
        """

        def finite(name: str) -> float:
            value = result.metrics.get(name, math.nan)
            return value if math.isfinite(value) else math.nan

        spec = self._spec
        constraint_values = [finite(each.metric) for each in spec.constraints]
        violated = violation(
            spec.constraints, {name: value for name, value in result.metrics.items() if math.isfinite(value)}
        )
        value = -spec.metric.score(finite(spec.metric.name))
        broken = not (result.state in ("succeeded", "stopped") or violated)
        value = math.nan if broken or result.state == "failed" else value
        return (
            value,
            not (violated or any(map(math.isnan, [value, *constraint_values]))),
            broken,
            constraint_values,
        )


class ModelBasedSampler(ABC):
    """The base class of the samplers that learn from results.

    A subclass generates candidates. This class proposes the first candidates that are new, and adds random
    architectures if there are too few.
    """

    def __init__(self, spec: NasJobSpec) -> None:
        self.spec = spec
        self.genome = Genome(spec.space)
        self.observations = Observations(spec, self.genome)
        self._random = RandomSampler(spec)

    @abstractmethod
    def candidates(self, history: History, count: int, rng: np.random.Generator) -> Iterable[Array]:
        """Generate a finite sequence of encoded architectures, the most promising first.

        The sequence may repeat itself or the history, because `propose` skips what has been seen.
        """

    def propose(self, history: History, count: int) -> list[Params]:
        proposals: dict[str, Params] = {}
        if count:
            self.observations.update(history)
            seed = Random(f"{self.spec.seed}:{len(history.seen)}:{len(history.results)}").getrandbits(128)
            for row in self.candidates(history, count, np.random.default_rng(seed)):
                params = self.genome.decode(row)
                if (key := fingerprint(params)) not in history.seen:
                    proposals.setdefault(key, params)
                if len(proposals) == count:
                    break
        return self._random.fill(proposals, history.seen, count)
