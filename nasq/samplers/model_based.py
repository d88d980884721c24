"""The base class of the samplers that learn from results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from random import Random

import numpy as np

from nasq.samplers.base import History
from nasq.samplers.baseline import Baseline
from nasq.samplers.encoding.genome import Array, Genome
from nasq.samplers.observations import Observations
from nasq.samplers.random import RandomSampler
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint


class ModelBasedSampler(ABC):
    """The base class of the samplers that learn from results.

    A subclass generates candidates. This class proposes the first candidates that are new, and adds random
    architectures if there are too few.
    """

    def __init__(self, spec: NasJobSpec) -> None:
        self.spec = spec
        self.baseline = Baseline(spec)
        self.genome = Genome(spec.space)
        self.observations = Observations(spec, self.genome)
        self._random = RandomSampler(spec)

    @abstractmethod
    def candidates(self, history: History, count: int, rng: np.random.Generator) -> Iterable[Array]:
        """Generate a finite sequence of encoded architectures, the most promising first.

        The sequence may repeat itself or the history, because `propose` skips what has been seen.
        """

    def propose(self, history: History, count: int) -> list[Params]:
        return self.first_new(history, count, partial(self.candidates, history, count))

    def first_new(
        self, history: History, count: int, candidates: Callable[[np.random.Generator], Iterable[Array]]
    ) -> list[Params]:
        """Return the first `count` new architectures that `candidates` generates, or else random ones."""
        proposals: dict[str, Params] = {}
        if count:
            self.observations.update(history)
            seed = Random(f"{self.spec.seed}:{len(history.seen)}:{len(history.results)}").getrandbits(128)
            for row in candidates(np.random.default_rng(seed)):
                params = self.genome.decode(row)
                key = fingerprint(params)
                if key not in history.seen:
                    proposals.setdefault(key, params)
                if len(proposals) == count:
                    break
        return self._random.fill(proposals, history.seen, count)
