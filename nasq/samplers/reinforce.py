"""A policy-gradient sampler (Williams, 1992; Zoph and Le, 2017).

The policy is an independent softmax for each gene, which is one encoded parameter of the architecture.
"""

from collections.abc import Iterator

import numpy as np

from nasq.samplers.base import History
from nasq.samplers.encoding.genome import Array
from nasq.samplers.model_based import ModelBasedSampler
from nasq.spec.job import NasJobSpec

_BINS = 8
"""A numeric gene with more values than this is split into this many bins, and drawn uniformly within one."""
_LEARNING_RATE = 1.3
_DECAY = 0.002
"""The weight decay of the logits. It pulls the policy towards uniform, so that it never stops exploring."""
_BASELINE_WINDOW = 30
"""A result's reward is its rank among this many previous results, so the metric's scale does not matter."""
_TEMPERATURES = (1, 1, 1, 1, 1.5, 2, 3, 5)
"""The softmax temperature of each successive batch of candidates.

The later batches are needed only when all the likely architectures have been tried.
"""


class ReinforceSampler(ModelBasedSampler):
    """Proposes architectures from a policy that REINFORCE updates once for each result."""

    def __init__(self, spec: NasJobSpec) -> None:
        super().__init__(spec)
        genes = self.genome.genes
        sizes = np.array([gene.size or np.inf for gene in genes], float)
        self._binned = np.array([gene.kind == "number" for gene in genes], bool) & (sizes > _BINS)
        self._sizes = np.where(self._binned, _BINS, sizes).astype(int)
        self._starts = np.cumsum(self._sizes) - self._sizes
        self._logits = np.zeros(self._sizes.sum())
        self._results_learnt = 0

    def candidates(self, history: History, count: int, rng: np.random.Generator) -> Iterator[Array]:
        final = self.observations.final()
        final = final[final < self.observations.settled]  # what it has learnt cannot be taken back
        while self._results_learnt < len(final):
            self._learn(final[max(self._results_learnt - _BASELINE_WINDOW, 0) : self._results_learnt + 1])
            self._results_learnt += 1
        for temperature in _TEMPERATURES:
            shape = (count + 4, len(self._sizes))
            # Each gene's probabilities sum to 1, so gene g has the cumulative sums from g to g + 1.
            found = np.searchsorted(
                self._probabilities(temperature).cumsum(), np.arange(shape[1]) + rng.random(shape)
            )
            actions = np.clip(found - self._starts, 0, self._sizes - 1)
            within = self.genome.from_quantiles((actions + rng.random(shape)) / self._sizes)
            yield from self.genome.repair(np.where(self._binned, within, actions), rng)

    def _probabilities(self, temperature: float = 1) -> Array:
        """Return the policy's probability for each choice of each gene, in one array."""
        weights = np.exp(self._logits / temperature)
        probabilities: Array = weights / np.repeat(np.add.reduceat(weights, self._starts), self._sizes)
        return probabilities

    def _learn(self, window: Array) -> None:
        """Update the policy by one gradient step, for the last of the results with the indexes `window`."""
        fitness = self.observations.fitness(window)
        advantage = ((fitness < fitness[-1]).sum() - (fitness > fitness[-1]).sum()) / (2 * len(fitness))
        row = self.observations.rows[window[-1]]
        active = ~np.isnan(row)
        actions = np.where(self._binned, np.minimum(self.genome.to_quantiles(row) * _BINS, _BINS - 1), row)
        gradient = -self._probabilities() * np.repeat(active, self._sizes)
        gradient[self._starts[active] + actions[active].astype(int)] += 1
        self._logits = np.clip((1 - _DECAY) * self._logits + _LEARNING_RATE * advantage * gradient, -8, 8)
