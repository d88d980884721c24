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
from nasq.samplers.trust import share_near_baseline, trust_in_baseline
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint

_GOLDEN_RATIO = (1 + 5**0.5) / 2
"""Its multiples' fractional parts are evenly spread, so even a few proposals get the intended shares."""
_DRAWS_PER_PROPOSAL = 8
"""How many to draw from the prior for each proposal near the baseline. The nearest have often been tried."""


class ModelBasedSampler(ABC):
    """The base class of the samplers that learn from results.

    A subclass generates candidates. This class proposes the first candidates that are new, and adds random
    architectures if there are too few. While the job's baseline is trusted, some proposals are drawn
    from the prior instead.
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
        self.observations.update(history)
        candidates = partial(self.candidates, history, count)
        return self.first_new(history, count, candidates, self.share_from_prior(history))

    def trust(self, history: History) -> float:
        """Return the trust in the prior, from 0 to 1. It is 0 if the prior prefers no architecture."""
        if self.prior.is_uniform:
            return 0
        return trust_in_baseline(self.spec, self.baseline, history)

    def share_from_prior(self, history: History) -> float:
        """Return the share of the proposals that are drawn from the prior, and are not candidates."""
        return share_near_baseline(self.spec, self.trust(history))

    def first_new(
        self,
        history: History,
        count: int,
        candidates: Callable[[np.random.Generator], Iterable[Array]],
        share_from_prior: float = 0,
    ) -> list[Params]:
        """Return the first `count` new architectures that `candidates` generates, or else random ones."""
        if not count:
            return []
        seed = Random(f"{self.spec.seed}:{len(history.seen)}:{len(history.results)}").getrandbits(128)
        rng = np.random.default_rng(seed)
        positions = len(history.seen) + np.arange(count)
        is_near = positions * _GOLDEN_RATIO % 1 < share_from_prior
        near: Iterator[Array] = iter(())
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
            is_new = key not in history.seen and key not in proposals
            if is_new and not self.baseline.matches_but_for_rounding(params):
                proposals[key] = params
                return
