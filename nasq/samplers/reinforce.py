"""A policy-gradient controller (Williams, 1992; Zoph and Le, 2017), with a softmax for each gene."""

from collections.abc import Iterator

import numpy as np

from nasq.samplers.base import History
from nasq.samplers.encoding.genome import Array
from nasq.samplers.model_based import ModelBasedSampler
from nasq.spec.job import NasJobSpec

_BINS = 8
"""A number with more values than this is drawn evenly within one of so many stretches."""
_RATE = 1.3
_DECAY = 0.002
"""Pulls the policy towards even odds, so that it never stops exploring."""
_BASELINE = 30
"""A result's reward is its rank among this many before it, so the metric's scale does not matter."""
_HEAT = (1, 1, 1, 1, 1.5, 2, 3, 5)
"""Temperatures of successive draws. Later ones are needed only when the favourites have all been tried."""


class ReinforceSampler(ModelBasedSampler):
    def __init__(self, spec: NasJobSpec) -> None:
        super().__init__(spec)
        genes = self.genome.genes
        sizes = np.array([gene.size or np.inf for gene in genes], float)
        self._binned = np.array([gene.kind == "number" for gene in genes], bool) & (sizes > _BINS)
        self._sizes = np.where(self._binned, _BINS, sizes).astype(int)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._logits = np.zeros(self._sizes.sum())
        self._learnt = 0

    def offers(self, history: History, count: int, rng: np.random.Generator) -> Iterator[Array]:
        while self._learnt < len(self.evidence):
            self._learn(self._learnt)
            self._learnt += 1
        for heat in _HEAT:
            shape = (count + 4, len(self._sizes))
            # Each gene's odds sum to 1, so gene number g owns the stretch from g to g + 1.
            found = np.searchsorted(self._odds(heat).cumsum(), np.arange(shape[1]) + rng.random(shape))
            actions = np.clip(found - self._starts, 0, self._sizes - 1)
            within = self.genome.drawn((actions + rng.random(shape)) / self._sizes)
            yield from self.genome.settled(np.where(self._binned, within, actions), rng)

    def _odds(self, heat: float = 1) -> Array:
        weights = np.exp(self._logits / heat)
        odds: Array = weights / np.repeat(np.add.reduceat(weights, self._starts), self._sizes)
        return odds

    def _learn(self, index: int) -> None:
        merits = self.evidence.merits(slice(max(index - _BASELINE, 0), index + 1))
        advantage = ((merits < merits[-1]).sum() - (merits > merits[-1]).sum()) / (2 * len(merits))
        row = self.evidence.rows[index]
        active = ~np.isnan(row)
        actions = np.where(self._binned, np.minimum(self.genome.shares(row) * _BINS, _BINS - 1), row)
        gradient = -self._odds() * np.repeat(active, self._sizes)
        gradient[self._starts[active] + actions[active].astype(int)] += 1
        self._logits = np.clip((1 - _DECAY) * self._logits + _RATE * advantage * gradient, -8, 8)
