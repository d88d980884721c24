"""Encode architectures as the rows of an array, and sample and mutate many rows at once."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nasq.samplers.encoding.genes import Layout
from nasq.spec.space import Space
from nasq.spec.values import Params

Array = NDArray[Any]

_UNIFORM_STEP = 1e-30
"""A relative step so small that the log-uniform formulas become uniform, so one formula serves both."""


class Genome:
    """Encodes the architectures of one search space as the rows of a numeric array.

    Each column is a gene, which encodes one parameter. A gene that an architecture does not use is inactive,
    and holds NaN.

    Where a method takes `genes`, that argument gives the column index of each value passed. By default, the
    values are whole rows.
    """

    def __init__(self, space: Space) -> None:
        layout = Layout(space)
        self.genes = genes = layout.genes
        self._codec, self._subsets = layout.codec, layout.subsets
        self._continuous = np.array([gene.size is None for gene in genes], bool)
        self._ordered = np.array([gene.kind == "number" for gene in genes], bool)
        self._sizes = np.array([gene.size or np.inf for gene in genes], float)
        self._last = np.where(self._continuous, 1, self._sizes - 1)
        self._relative_steps = np.clip(
            [gene.relative_step for gene in genes], _UNIFORM_STEP, 1 / _UNIFORM_STEP
        )
        self._conditions = [(index, gene.condition) for index, gene in enumerate(genes) if gene.condition]
        self._salt = np.random.default_rng(0).integers(2**63, size=len(genes), dtype=np.uint64) * 2 + 1

    def encode(self, architectures: Iterable[Params]) -> Array:
        architectures = list(architectures)
        rows = np.full((len(architectures), len(self.genes)), np.nan)
        for row, params in zip(rows, architectures, strict=True):
            active: dict[int, float] = {}
            self._codec.write(params, active)
            row[list(active)] = list(active.values())
        return rows

    def decode(self, row: Array) -> Params:
        params: Params = self._codec.read(row.tolist())
        return params

    def hashes(self, rows: Array) -> Array:
        """Return a 64-bit hash of each encoded architecture in `rows`."""
        bits = np.where(np.isnan(rows), -1, rows + 0.0).view(np.uint64)
        bits = (bits ^ (bits >> 32)) * self._salt
        hashes: Array = ((bits ^ (bits >> 29)) * self._salt).sum(axis=1)
        return hashes

    def normalize(self, rows: Array, genes: Any = ...) -> Array:
        """Scale encoded parameter values so that each parameter's first value is 0 and its last is 1."""
        relative_step = self._relative_steps[genes]
        normalized: Array = np.log1p(rows * relative_step) / np.log1p(
            np.maximum(self._last[genes], 1) * relative_step
        )
        return normalized

    def from_quantiles(self, quantiles: Array, genes: Any = ...) -> Array:
        """Convert uniform random numbers from 0 to 1 to encoded parameter values (the inverse CDF).

        For a discrete parameter, the result is rounded down to a whole step.
        """
        relative_step, last = self._relative_steps[genes], self._last[genes]
        steps = np.floor(np.expm1(quantiles * np.log1p((last + 1) * relative_step)) / relative_step)
        return np.where(self._continuous[genes], quantiles, np.minimum(steps, last))

    def to_quantiles(self, rows: Array) -> Array:
        """Convert encoded parameter values to numbers from 0 to 1. It is the inverse of `from_quantiles`."""
        steps = np.log1p((rows + 0.5) * self._relative_steps) / np.log1p(
            (self._last + 1) * self._relative_steps
        )
        return np.where(self._continuous, rows, steps)

    def random(self, count: int, rng: np.random.Generator) -> Array:
        """Return `count` random encoded architectures, one in each row."""
        return self.repair(np.full((count, len(self.genes)), np.nan), rng)

    def mutate(self, parents: Array, changes: Array, rng: np.random.Generator) -> Array:
        """Return a mutated copy of each encoded architecture in `parents`.

        `changes` gives, for each of them, the maximum number of genes to change.
        """
        rows = parents.copy()
        mutable = ~np.isnan(rows) & (self._sizes > 1)
        order = np.argsort(-(rng.random(rows.shape) + mutable), axis=1)[:, : changes.max()]
        row_indexes, picks = np.nonzero(
            np.arange(order.shape[1]) < np.minimum(changes, mutable.sum(axis=1))[:, None]
        )
        genes = order[row_indexes, picks]
        rows[row_indexes, genes] = self._mutated_values(rows[row_indexes, genes], genes, rng)
        return self.repair(rows, rng, before=parents)

    def repair(self, rows: Array, rng: np.random.Generator, before: Array | None = None) -> Array:
        """Make encoded architectures valid, in place, and return them.

        A gene that is needed but has no value is drawn at random, and one that is not used is set to NaN.
        Each subset gets its required number of items. `before` holds the rows as they were before a mutation.
        """
        row_indexes, genes = np.nonzero(np.isnan(rows))
        if len(genes):
            rows[row_indexes, genes] = self.from_quantiles(rng.random(len(genes)), genes)
        for members, size in self._subsets:
            priorities = rows[:, members] + rng.random(rows[:, members].shape)
            if before is not None:  # do not undo the mutation of a member
                priorities += 2 * np.nan_to_num(rows[:, members] - before[:, members])
            rows[:, members] = (-priorities).argsort(axis=1).argsort(axis=1) < size
        for index, condition in self._conditions:
            parent = rows[:, condition.parent]
            rows[~((parent >= condition.low) & (parent <= condition.high)), index] = np.nan
            if condition.excluded:
                rows[np.isin(parent, condition.excluded), index] = np.nan
        return rows

    def _mutated_values(self, values: Array, genes: Array, rng: np.random.Generator) -> Array:
        """Return a mutation of each of `values`, which are encoded parameters from the columns `genes`.

        A categorical value becomes any other category. A number usually moves by a step of a random scale,
        and otherwise jumps to any value.
        """
        count, last, continuous = len(values), self._last[genes], self._continuous[genes]
        other: Array = (values + 1 + np.floor(rng.random(count) * last)) % (last + 1)
        if not self._ordered.any():
            return other
        step = rng.normal(size=count) * 10 ** rng.uniform(-1.7, -0.4, count)
        place = np.clip(self.normalize(values, genes) + step, 0, 1)
        relative_step = self._relative_steps[genes]
        near = np.round(np.expm1(place * np.log1p(last * relative_step)) / relative_step)
        near = np.clip(np.where(near == values, values + np.sign(step), near), 0, last)
        near = np.where(continuous, place, near)
        anywhere = self.from_quantiles(rng.random(count), genes)
        far = np.where(
            continuous | ((self._relative_steps[genes] > _UNIFORM_STEP) & (anywhere != values)),
            anywhere,
            other,
        )
        return np.where(self._ordered[genes] & (near != values) & (rng.random(count) < 0.7), near, far)
