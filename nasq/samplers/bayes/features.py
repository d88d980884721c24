"""Rows of a genome as points in a space where near means alike.

A label is one-hot. A number has its place on a line, and a soft one-hot for whatever the line misses.
Genes of one family are also summed, so that what is learnt of an operation on one edge carries over to
the others. An inactive gene stands at its mean.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nasq.samplers.encoding.genes import Gene
from nasq.samplers.encoding.genome import Array, Genome

Shape = Literal["switch", "line", "knot", "label"]

_KNOTS = 8
_LABELS = 64
"""Past so many, labels share columns."""
_WIDEST = 8000
"""In a vast space, each gene gets only its share of so many columns."""
_WEIGHTS: dict[Shape, float] = {"switch": 1, "line": 2, "knot": 0.15, "label": 0.5}
"""So that two labels are as far apart as a switch's two values, and a line's ends about twice that."""


class Column(NamedTuple):
    shape: Shape
    which: int = 0
    among: int = 1


def _columns(gene: Gene, most: int) -> list[Column]:
    size = gene.size or _KNOTS
    if size <= 2:
        return [Column("switch")] * (size - 1)
    if gene.kind == "label":
        labels = min(size, _LABELS, max(most, 3))
        return [Column("label", which, labels) for which in range(labels)]
    knots = min(size, _KNOTS) if most > _KNOTS else 0
    return [Column("line"), *(Column("knot", which, knots) for which in range(knots))]


class Features:
    def __init__(self, genome: Genome) -> None:
        self._genome = genome
        most = _WIDEST // len(genome.genes)
        columns = [(at, column) for at, gene in enumerate(genome.genes) for column in _columns(gene, most)]
        self._genes = np.array([at for at, _ in columns])
        shapes, self._which, among = map(np.array, zip(*(column for _, column in columns), strict=True))
        self._means = 1 / np.maximum(among, 2)
        self._lines = np.flatnonzero(among == 1)
        self._are_labels = np.array([gene.kind == "label" for gene in genome.genes])
        self._widths = np.full(len(genome.genes), 2)
        np.maximum.at(self._widths, self._genes, among)

        names = [(genome.genes[at].family, column) for at, column in columns]
        kin = defaultdict(list)
        for position, name in enumerate(names):
            kin[name].append(position)
        sums = {name: members for name, members in kin.items() if len(members) > 1}
        self._summed = np.array([position for members in sums.values() for position in members], int)
        counts = np.array([len(members) for members in sums.values()], int)
        self._sum_starts = np.cumsum(counts) - counts

        weights = np.array([_WEIGHTS[column.shape] for _, column in [*names, *sums]])
        sample = self.of(genome.random(128, np.random.default_rng(0)))
        self.weights: Array = weights / (2 * sample.var(axis=0) @ weights or 1)
        """For each column's squared difference, so that two random architectures are about 1 apart."""
        self.ties = [
            (0.7, np.zeros(len(weights), int)),
            (0.7, _numbered([*shapes, *("sum" for _ in sums)])),
            (0.7, _numbered([*self._genes, *(family for family, _ in sums)])),
            (0.5, _numbered([*names, *sums])),
            (0.3, np.arange(len(weights))),
        ]
        """How far weights may move together, in the logarithm: all, by shape, gene or value, and alone."""

    def of(self, rows: Array) -> Array:
        # Each gene as a position among its columns. A column is 1 at its own, and falls to 0 at the next.
        places = self._genome.places(rows) * (self._widths - 1)
        positions = np.where(self._are_labels, rows % self._widths, places)[:, self._genes]
        own: Array = np.maximum(1 - np.abs(positions - self._which), 0)
        own[:, self._lines] = positions[:, self._lines] / (self._widths - 1)[self._genes[self._lines]]
        own -= self._means
        own[np.isnan(own)] = 0
        if not len(self._summed):
            return own
        return np.hstack([own, np.add.reduceat(own[:, self._summed], self._sum_starts, axis=1)])


def _numbered(labels: Sequence[Hashable]) -> Array:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])
