"""Regularized evolution (Real et al., 2019): the winner of a tournament among recent results has a child."""

from collections.abc import Iterator

import numpy as np

from nasq.samplers.base import History
from nasq.samplers.encoding.genome import Array
from nasq.samplers.model_based import ModelBasedSampler

_FOUNDERS = 12
_POPULATION = 50
_TOURNAMENT = 15
_BROODS = (1, 1, 1, 1, 2, 2, 3, 4, 6)
"""How many genes each brood changes. Later ones are needed only when near relatives have all been tried."""


class EvolutionSampler(ModelBasedSampler):
    def offers(self, history: History, count: int, rng: np.random.Generator) -> Iterator[Array]:
        alive = slice(-_POPULATION, None)
        rows, merits = self.evidence.rows[alive], self.evidence.merits(alive)
        if len(rows) < _FOUNDERS or not np.isfinite(merits).any():
            return
        for changes in _BROODS:
            entrants = rng.integers(len(rows), size=(count + 4, _TOURNAMENT))
            winners = entrants[np.arange(len(entrants)), merits[entrants].argmax(axis=1)]
            yield from self.genome.mutants(rows[winners], np.full(len(winners), changes), rng)
