"""The belief that good architectures are near the job's baseline.

As in PriorBand (Mallik et al., 2023), some proposals are drawn from it. As in piBO (Hvarfner et al., 2022),
it weights the acquisition function. `trust.py` says how much of either is done.
"""

from collections import defaultdict

import numpy as np

from nasq.samplers.encoding.clipping import clipped
from nasq.samplers.encoding.genome import Array, Genome
from nasq.spec.job import NasJobSpec

_SHARE_CHANGED = 0.2
"""A draw changes about this share of the baseline's genes."""
_SHARE_REUSED = 0.9
"""This share of the changed labels become one that the baseline has elsewhere, such as on another edge."""
_WIDTH = 0.5
"""Numbers that are this share of their range apart differ as much as two labels do."""


class Prior:
    """A distribution over encoded architectures. It is uniform in whatever the baseline does not give."""

    def __init__(self, spec: NasJobSpec, genome: Genome) -> None:
        self._genome = genome
        self._centre = genome.encode([clipped(spec.baseline or {}, spec.space)])[0]
        can_vary = np.array([gene.size != 1 for gene in genome.genes], bool)
        self._given = np.flatnonzero(~np.isnan(self._centre) & can_vary)
        self._is_number = np.array([genome.genes[index].kind == "number" for index in self._given], bool)
        self._labels_elsewhere = _labels_elsewhere(genome, self._centre)
        self.is_uniform = not len(self._given)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` encoded architectures near the baseline. Some may be the nearest one itself."""
        nearest = self._genome.repair(np.tile(self._centre, (count, 1)), rng)
        changes = rng.binomial((~np.isnan(nearest)).sum(axis=1), _SHARE_CHANGED)
        rows = self._genome.mutate(nearest, changes, rng)
        for index, labels in self._labels_elsewhere.items():
            reuses = (rows[:, index] != self._centre[index]) & (rng.random(count) < _SHARE_REUSED)
            rows[reuses, index] = rng.choice(labels, reuses.sum())
        return self._genome.repair(rows, rng)

    def distances(self, rows: Array) -> Array:
        """Return by how many genes each row differs from the baseline. A nearby number counts in part."""
        values, centre = rows[:, self._given], self._centre[self._given]
        gaps = self._genome.normalize(values, self._given) - self._genome.normalize(centre, self._given)
        parts = np.where(self._is_number, np.fmin(np.abs(gaps) / _WIDTH, 1), values != centre)
        distances: Array = parts.sum(axis=1)
        return distances


def _labels_elsewhere(genome: Genome, row: Array) -> dict[int, Array]:
    """For each label in `row`, return the different labels that its family has there, if there are any."""
    families = defaultdict(list)
    for index, gene in enumerate(genome.genes):
        if gene.kind == "label" and not np.isnan(row[index]):
            families[gene.family].append(index)
    elsewhere: dict[int, Array] = {}
    for indexes in families.values():
        labels = row[indexes]
        if np.ptp(labels):
            elsewhere |= {index: labels[labels != row[index]] for index in indexes}
    return elsewhere
