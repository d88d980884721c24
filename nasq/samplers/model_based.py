"""What the samplers that learn from results have in common."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from random import Random

import numpy as np

from nasq.samplers.base import History, Result
from nasq.samplers.encoding.genome import Array, Genome
from nasq.samplers.random import RandomSampler
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import breach
from nasq.spec.values import Params, fingerprint


class Observations:
    """A history's results as arrays, with a row for each."""

    def __init__(self, spec: NasJobSpec, genome: Genome) -> None:
        self._spec, self._genome = spec, genome
        self.rows = genome.encode([])
        self.keys = genome.keys(self.rows)
        self.values: Array = np.empty(0)
        """Higher is better. NaN for a trial that gave none to be trusted."""
        self.feasible: Array = np.empty(0, bool)
        """Whether it has a value, and is known to meet every constraint."""
        self.broken: Array = np.empty(0, bool)
        """Whether it failed, diverged or rejected itself, which no constraint explains."""
        self.limited: Array = np.empty((0, len(spec.constraints)))
        """Each constraint's metric, or NaN."""

    def __len__(self) -> int:
        return len(self.values)

    def catch_up(self, history: History) -> None:
        if not (new := history.results[len(self) :]):
            return
        rows = self._genome.encode(result.params for result in new)
        values, feasible, broken, limited = zip(*map(self._judged, new), strict=True)
        self.rows = np.vstack([self.rows, rows])
        self.keys = np.append(self.keys, self._genome.keys(rows))
        self.values = np.append(self.values, values)
        self.feasible = np.append(self.feasible, feasible)
        self.broken = np.append(self.broken, broken)
        self.limited = np.vstack([self.limited, limited])

    def merits(self, part: slice) -> Array:
        """The values, with what is infeasible below them all."""
        return np.where(self.feasible[part], self.values[part], -np.inf)

    def _judged(self, result: Result) -> tuple[float, bool, bool, list[float]]:
        def finite(name: str) -> float:
            value = result.metrics.get(name, math.nan)
            return value if math.isfinite(value) else math.nan

        spec = self._spec
        limited = [finite(each.metric) for each in spec.constraints]
        over = breach(
            spec.constraints, {name: value for name, value in result.metrics.items() if math.isfinite(value)}
        )
        value = -spec.metric.score(finite(spec.metric.name))
        broken = not (result.state in ("succeeded", "stopped") or over)
        value = math.nan if broken or result.state == "failed" else value
        return value, not (over or any(map(math.isnan, [value, *limited]))), broken, limited


class ModelBasedSampler(ABC):
    """It takes the first new architectures of those that a subclass offers, and then random ones."""

    def __init__(self, spec: NasJobSpec) -> None:
        self.spec = spec
        self.genome = Genome(spec.space)
        self.evidence = Observations(spec, self.genome)
        self._random = RandomSampler(spec)

    @abstractmethod
    def offers(self, history: History, count: int, rng: np.random.Generator) -> Iterable[Array]:
        """Rows of the genome, best first and not without end. Repeats are skipped."""

    def propose(self, history: History, count: int) -> list[Params]:
        fresh: dict[str, Params] = {}
        if count:
            self.evidence.catch_up(history)
            seed = Random(f"{self.spec.seed}:{len(history.seen)}:{len(history.results)}").getrandbits(128)
            for row in self.offers(history, count, np.random.default_rng(seed)):
                params = self.genome.decode(row)
                if (key := fingerprint(params)) not in history.seen:
                    fresh.setdefault(key, params)
                if len(fresh) == count:
                    break
        return self._random.fill(fresh, history.seen, count)
