"""Convert encoded architectures to feature vectors, in which similar architectures are close together.

An encoded architecture is a row of genes, each of which encodes one parameter. A categorical gene (a label)
is one-hot encoded. A numeric gene gets one linear feature, and a soft one-hot encoding over a few points of
its range (knots) for its nonlinear effects.

The features of genes that have the same possible values (a family) are also summed, so that what is learnt
about an operation on one edge of a cell carries over to the other edges. If an architecture does not use a
gene, that gene's features are at their mean.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from nasq.samplers.encoding.genes import Gene
from nasq.samplers.encoding.genome import Array, Genome

ColumnType = Literal["binary", "linear", "knot", "label"]

_KNOTS = 8
_MAX_LABELS = 64
"""The maximum number of one-hot columns for a gene. Further labels share columns."""
_MOST_COLUMNS = 8000
"""The number of columns that are divided among the genes. It limits the features of a very large space."""
_WEIGHTS: dict[ColumnType, float] = {"binary": 1, "linear": 2, "knot": 0.15, "label": 0.5}
"""The kernel weight of each type of column.

Two labels are as far apart as a binary gene's two values, and the ends of a number's range about twice that.
"""


class Column(NamedTuple):
    """One column of the feature vector: its type, and its position in a one-hot group of `group_size`."""

    type: ColumnType
    position: int = 0
    group_size: int = 1


def _columns(gene: Gene, room: int) -> list[Column]:
    """Return the feature columns for one gene. Their number is at most about `room`."""
    size = gene.size or _KNOTS
    if size <= 2:
        return [Column("binary")] * (size - 1)
    if gene.kind == "label":
        labels = min(size, _MAX_LABELS, max(room, 3))
        return [Column("label", position, labels) for position in range(labels)]
    knots = 0
    if room > _KNOTS:
        knots = min(size, _KNOTS)
    return [Column("linear"), *(Column("knot", position, knots) for position in range(knots))]


class Features:
    """Converts the encoded architectures of one search space to feature vectors for a Gaussian process.

    It also holds the prior weight of each feature in the kernel.
    """

    def __init__(self, genome: Genome) -> None:
        self._genome = genome
        room = _MOST_COLUMNS // len(genome.genes)
        columns = [
            (index, column) for index, gene in enumerate(genome.genes) for column in _columns(gene, room)
        ]
        self._genes = np.array([index for index, _ in columns])
        types, self._positions, group_size = map(
            np.array, zip(*(column for _, column in columns), strict=True)
        )
        self._means = 1 / np.maximum(group_size, 2)
        self._linear = np.flatnonzero(group_size == 1)
        self._are_labels = np.array([gene.kind == "label" for gene in genome.genes])
        self._widths = np.full(len(genome.genes), 2)
        np.maximum.at(self._widths, self._genes, group_size)

        names = [(genome.genes[index].family, column) for index, column in columns]
        columns_by_name = defaultdict(list)
        for position, name in enumerate(names):
            columns_by_name[name].append(position)
        sums = {name: members for name, members in columns_by_name.items() if len(members) > 1}
        self._summed = np.array([position for members in sums.values() for position in members], int)
        counts = np.array([len(members) for members in sums.values()], int)
        self._sum_starts = np.cumsum(counts) - counts

        weights = np.array([_WEIGHTS[column.type] for _, column in [*names, *sums]])
        """The weight of each column's squared difference, before it is normalized below."""
        self.typical = self.transform(genome.random(128, np.random.default_rng(0)))
        """The features of some random architectures."""
        self.weights: Array = weights / (2 * self.typical.var(axis=0) @ weights or 1)
        """The weight of each column's squared difference. Two random architectures are about 1 apart."""
        self.weight_groups = [
            (0.7, np.zeros(len(weights), int)),
            (0.7, _group_numbers([*types, *("sum" for _ in sums)])),
            (0.7, _group_numbers([*self._genes, *(family for family, _ in sums)])),
            (0.5, _group_numbers([*names, *sums])),
            (0.3, np.arange(len(weights))),
        ]
        """Ways to group the columns. Fitting the kernel scales each group's weights by a common factor.

        Each is a standard deviation of the log weight, and a group number for each column. The columns are
        grouped all together, by type, by gene, by value, and each alone.
        """

    def transform(self, rows: Array) -> Array:
        """Return the feature vector of each encoded architecture in `rows`."""
        # A column is 1 where the gene's position equals the column's, and falls to 0 at the next column.
        scaled = self._genome.normalize(rows) * (self._widths - 1)
        positions = np.where(self._are_labels, rows % self._widths, scaled)[:, self._genes]
        features: Array = np.maximum(1 - np.abs(positions - self._positions), 0)
        features[:, self._linear] = positions[:, self._linear] / (self._widths - 1)[self._genes[self._linear]]
        features -= self._means
        features[np.isnan(features)] = 0
        if not len(self._summed):
            return features
        return np.hstack([features, np.add.reduceat(features[:, self._summed], self._sum_starts, axis=1)])


def _group_numbers(labels: Sequence[Hashable]) -> Array:
    """Replace each label with an integer, which is equal for equal labels."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels])
