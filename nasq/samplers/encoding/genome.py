"""Architectures as rows of genes, drawn and changed many at a time. An inactive gene is NaN."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nasq.samplers.encoding.genes import Layout
from nasq.spec.space import Space
from nasq.spec.values import Params

Array = NDArray[Any]

_EVEN = 1e-30
"""A stretch so small that steps are even, so that one formula serves both kinds."""


class Genome:
    def __init__(self, space: Space) -> None:
        layout = Layout(space)
        self.genes = genes = layout.genes
        self._codec, self._subsets = layout.codec, layout.subsets
        self._endless = np.array([gene.size is None for gene in genes], bool)
        self._ordered = np.array([gene.kind == "number" for gene in genes], bool)
        self._sizes = np.array([gene.size or np.inf for gene in genes], float)
        self._last = np.where(self._endless, 1, self._sizes - 1)
        self._stretch = np.clip([gene.stretch for gene in genes], _EVEN, 1 / _EVEN)
        self._conditions = [(at, gene.condition) for at, gene in enumerate(genes) if gene.condition]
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

    def keys(self, rows: Array) -> Array:
        """A hash of each row."""
        bits = np.where(np.isnan(rows), -1, rows + 0.0).view(np.uint64)
        bits = (bits ^ (bits >> 32)) * self._salt
        keys: Array = ((bits ^ (bits >> 29)) * self._salt).sum(axis=1)
        return keys

    def places(self, rows: Array, genes: Any = ...) -> Array:
        """Where each value lies between its gene's first, at 0, and its last, at 1."""
        stretch = self._stretch[genes]
        places: Array = np.log1p(rows * stretch) / np.log1p(np.maximum(self._last[genes], 1) * stretch)
        return places

    def drawn(self, shares: Array, genes: Any = ...) -> Array:
        """The values that even draws from 0 to 1 stand for. Each step owns the stretch up to the next."""
        stretch, last = self._stretch[genes], self._last[genes]
        steps = np.floor(np.expm1(shares * np.log1p((last + 1) * stretch)) / stretch)
        return np.where(self._endless[genes], shares, np.minimum(steps, last))

    def shares(self, rows: Array) -> Array:
        """The reverse of `drawn`: a draw that gives each value."""
        steps = np.log1p((rows + 0.5) * self._stretch) / np.log1p((self._last + 1) * self._stretch)
        return np.where(self._endless, rows, steps)

    def random(self, count: int, rng: np.random.Generator) -> Array:
        return self.settled(np.full((count, len(self.genes)), np.nan), rng)

    def mutants(self, parents: Array, changes: Array, rng: np.random.Generator) -> Array:
        """A child of each parent, with up to so many of its active genes changed."""
        rows = parents.copy()
        free = ~np.isnan(rows) & (self._sizes > 1)
        order = np.argsort(-(rng.random(rows.shape) + free), axis=1)[:, : changes.max()]
        which, turns = np.nonzero(np.arange(order.shape[1]) < np.minimum(changes, free.sum(axis=1))[:, None])
        genes = order[which, turns]
        rows[which, genes] = self._changed(rows[which, genes], genes, rng)
        return self.settled(rows, rng, before=parents)

    def settled(self, rows: Array, rng: np.random.Generator, before: Array | None = None) -> Array:
        """Make rows valid: draw the genes that have become active, and clear those that no longer are."""
        which, genes = np.nonzero(np.isnan(rows))
        if len(genes):
            rows[which, genes] = self.drawn(rng.random(len(genes)), genes)
        for members, size in self._subsets:
            claims = rows[:, members] + rng.random(rows[:, members].shape)
            if before is not None:  # a member that has just been changed stays so
                claims += 2 * np.nan_to_num(rows[:, members] - before[:, members])
            rows[:, members] = (-claims).argsort(axis=1).argsort(axis=1) < size
        for at, when in self._conditions:
            parent = rows[:, when.parent]
            rows[~((parent >= when.low) & (parent <= when.high)), at] = np.nan
        return rows

    def _changed(self, values: Array, genes: Array, rng: np.random.Generator) -> Array:
        """A label becomes any other. A number mostly moves by a step of any scale."""
        count, last, endless = len(values), self._last[genes], self._endless[genes]
        other: Array = (values + 1 + np.floor(rng.random(count) * last)) % (last + 1)
        if not self._ordered.any():
            return other
        step = rng.normal(size=count) * 10 ** rng.uniform(-1.7, -0.4, count)
        place = np.clip(self.places(values, genes) + step, 0, 1)
        stretch = self._stretch[genes]
        near = np.round(np.expm1(place * np.log1p(last * stretch)) / stretch)
        near = np.clip(np.where(near == values, values + np.sign(step), near), 0, last)
        near = np.where(endless, place, near)
        anywhere = self.drawn(rng.random(count), genes)
        far = np.where(endless | ((self._stretch[genes] > _EVEN) & (anywhere != values)), anywhere, other)
        return np.where(self._ordered[genes] & (near != values) & (rng.random(count) < 0.7), near, far)
