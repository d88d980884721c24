"""Regularized evolution (Real et al., 2019)."""

from collections.abc import Iterator

import numpy as np

from nasq.samplers.base import History
from nasq.samplers.encoding.genome import Array
from nasq.samplers.model_based import ModelBasedSampler

_MIN_RESULTS = 12
"""Until there are this many results, proposals are random."""
_POPULATION_SIZE = 50
_TOURNAMENT_SIZE = 15
_MUTATION_COUNTS = (1, 1, 1, 1, 2, 2, 3, 4, 6)
"""The number of genes to mutate in each successive batch of candidates.

The later batches are needed only when all close mutations have been tried.
"""


class EvolutionSampler(ModelBasedSampler):
    """Proposes architectures by mutating good recent results, which it picks by tournament selection."""

    def candidates(self, history: History, count: int, rng: np.random.Generator) -> Iterator[Array]:
        population = self.observations.final()[-_POPULATION_SIZE:]
        rows, fitness = self.observations.rows[population], self.observations.fitness(population)
        if len(rows) < _MIN_RESULTS or not np.isfinite(fitness).any():
            return
        for changes in _MUTATION_COUNTS:
            entrants = rng.integers(len(rows), size=(count + 4, _TOURNAMENT_SIZE))
            winners = entrants[np.arange(len(entrants)), fitness[entrants].argmax(axis=1)]
            yield from self.genome.mutate(rows[winners], np.full(len(winners), changes), rng)
