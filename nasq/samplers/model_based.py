"""The base class of the samplers that learn from results."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from random import Random

import numpy as np

from nasq.samplers.base import History
from nasq.samplers.baseline import Baseline
from nasq.samplers.encoding.genome import Array, Genome
from nasq.samplers.observations import Observations
from nasq.samplers.prior import Prior
from nasq.samplers.random import RandomSampler
from nasq.samplers.trust import trust_in_baseline
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint

_SHARE_FROM_PRIOR = 0.7
"""At full trust in the baseline, this share of the proposals is drawn from the prior."""
_DRAWS_PER_PROPOSAL = 8
"""So many are drawn from the prior for each such proposal, since the nearest have often been tried."""


class ModelBasedSampler(ABC):
    """The base class of the samplers that learn from results.

    A subclass generates candidates. This class proposes the first candidates that are new, and adds random
    architectures if there are too few. While the job's baseline is trusted, it puts some near that among them.
    """

    def __init__(self, spec: NasJobSpec) -> None:
        self.spec = spec
        self.baseline = Baseline(spec)
        self.genome = Genome(spec.space)
        self.observations = Observations(spec, self.genome)
        self.prior = Prior(spec, self.genome)
        self._random = RandomSampler(spec)

    @abstractmethod
    def candidates(self, history: History, count: int, rng: np.random.Generator) -> Iterable[Array]:
        """Generate a finite sequence of encoded architectures, the most promising first.

        The sequence may repeat itself or the history, because `propose` skips what has been seen.
        """

    def propose(self, history: History, count: int) -> list[Params]:
        return self.first_new(history, count, partial(self.candidates, history, count))

    def trust(self, history: History) -> float:
        """Return the trust in the prior, from 0 to 1. It is 0 if the prior prefers no architecture."""
        if self.prior.is_uniform:
            return 0
        return trust_in_baseline(self.spec, self.baseline, history)

    def share_from_prior(self, history: History) -> float:
        """Return the probability that a proposal is a draw from the prior, and not a candidate."""
        return _SHARE_FROM_PRIOR * self.trust(history)

    def first_new(
        self, history: History, count: int, candidates: Callable[[np.random.Generator], Iterable[Array]]
    ) -> list[Params]:
        """Return the first `count` new architectures that `candidates` generates, or else random ones."""
        if not count:
            return []
        self.observations.update(history)
        seed = Random(f"{self.spec.seed}:{len(history.seen)}:{len(history.results)}").getrandbits(128)
        rng = np.random.default_rng(seed)
        is_near, near = np.zeros(count, bool), iter(self.observations.rows[:0])
        share = self.share_from_prior(history)
        if share:
            is_near = rng.random(count) < share
        if is_near.any():
            near = iter(self.prior.draw(_DRAWS_PER_PROPOSAL * is_near.sum(), rng))
        others = iter(candidates(rng))
        proposals: dict[str, Params] = {}
        for place in range(count):
            if is_near[place]:
                self._add_first_new(near, history, proposals)
            if len(proposals) == place:
                self._add_first_new(others, history, proposals)
            if len(self._random.fill(proposals, history.seen, place + 1)) == place:
                break
        return list(proposals.values())

    def _add_first_new(self, rows: Iterator[Array], history: History, proposals: dict[str, Params]) -> None:
        for row in rows:
            params = self.genome.decode(row)
            key = fingerprint(params)
            if key not in history.seen and key not in proposals:
                proposals[key] = params
                return
