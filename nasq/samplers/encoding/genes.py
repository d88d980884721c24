"""Flatten a nested search space into a fixed list of genes, the numbers that encode an architecture.

Most parameters become one gene. A list of variable length gets genes for its maximum length. This module does
no I/O.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nasq.samplers.learned.space import LearnedSpace
from nasq.spec.distributions import Choice, Float, Int, Subset
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.values import fingerprint

UNKNOWN = object()
"""An item of a list whose value is not given. Like a parameter that is left out, it sets no genes."""


@dataclass(frozen=True)
class Condition:
    """The rule for when a gene is active, meaning that the architecture uses it.

    The gene at index `parent` must itself be active, and have a value from `low` to `high` that
    is not one of `excluded`.
    """

    parent: int
    low: int
    high: int
    excluded: tuple[int, ...] = ()


@dataclass(frozen=True)
class Gene:
    """The description of one element of the numeric vector that encodes an architecture.

    The element holds the index of one of `size` values. If `size` is None, it holds a continuous position
    from 0 to 1.
    """

    kind: Literal["label", "number", "member"]
    """A label is categorical, a number is ordered, and a member says whether one value is in its subset."""
    size: int | None
    family: str
    """A name shared by the genes that have the same values, such as the operations on a cell's edges."""
    condition: Condition | None
    relative_step: float = 0
    """For a log-uniform range with steps: the step divided by the lowest value. Otherwise 0."""


@dataclass(frozen=True)
class Codec:
    """A pair of functions that convert the value of one part of a search space to genes, and back."""

    write: Callable[[Any, dict[int, float]], None]
    """Store a value's active genes in a dict, by gene index."""
    read: Callable[[Sequence[float]], Any]
    """Return the value that a whole row of genes encodes."""


class Layout:
    """The list of genes of a search space, with the functions to encode and decode."""

    def __init__(self, space: Space | LearnedSpace) -> None:
        self.genes: list[Gene] = []
        self.subsets: list[tuple[slice, int]] = []
        """For each unordered subset: the slice of its member genes, and how many of them must be 1."""
        if isinstance(space, LearnedSpace):
            self.codec = self._learned(space)
        else:
            self.codec = self._node(space, None)

    def _add(self, gene: Gene) -> int:
        self.genes.append(gene)
        return len(self.genes) - 1

    def _node(self, node: Node, condition: Condition | None) -> Codec:
        """Add the genes for a node of the search space, active if `condition` holds.

        Return the functions that convert between the node's value and those genes.
        """
        if isinstance(node, Space):
            return self._group(node, condition)
        if isinstance(node, Repeat):
            return self._repeat(node, condition)
        if isinstance(node, Branch):
            return self._branch(node, condition)
        if isinstance(node, Subset):
            if node.ordered and node.size:
                return self._ordered_subset(node, condition)
            return self._subset(node, condition)
        if isinstance(node, Choice):
            return self._choice(node.values, condition)
        return self._range(node, condition)

    def _group(self, node: Space, condition: Condition | None) -> Codec:
        parts = {name: self._node(part, condition) for name, part in node.root.items()}

        def write(value: Any, genes: dict[int, float]) -> None:
            for name, part in parts.items():
                if name in value:
                    part.write(value[name], genes)

        return Codec(write, lambda genes: {name: part.read(genes) for name, part in parts.items()})

    def _learned(self, space: LearnedSpace) -> Codec:
        """Encode flat parameters, any of which may be missing. Each is one gene."""
        parts: dict[str, tuple[int, Codec]] = {}
        for name, node in space.decisions.items():
            condition = None
            rule = space.rules.get(name)
            if rule:
                (index, codec), parent = parts[rule.parent], space.decisions[rule.parent]
                size = parent.count() or 1
                values = (codec.read([position] * (index + 1)) for position in range(size))
                excluded = (i for i, value in enumerate(values) if fingerprint(value) in rule.absent_for)
                condition = Condition(index, 0, size - 1, tuple(excluded))
            parts[name] = (len(self.genes), self._node(node, condition))

        def write(value: Any, genes: dict[int, float]) -> None:
            for name, item in value.items():
                parts[name][1].write(item, genes)

        def read(genes: Sequence[float]) -> Any:
            return {name: part.read(genes) for name, (i, part) in parts.items() if not math.isnan(genes[i])}

        return Codec(write, read)

    def _repeat(self, node: Repeat, condition: Condition | None) -> Codec:
        extra = node.max - node.min
        gene_index = self._add(Gene("number", extra + 1, f"length {node.min} {node.max}", condition))
        items = [self._node(node.of, condition) for _ in range(node.min)]
        items += [self._node(node.of, Condition(gene_index, needed, extra)) for needed in range(1, extra + 1)]

        def write(value: Any, genes: dict[int, float]) -> None:
            genes[gene_index] = len(value) - node.min
            for item, codec in zip(value, items, strict=False):
                if item is not UNKNOWN:
                    codec.write(item, genes)

        def read(genes: Sequence[float]) -> Any:
            length = node.min + int(genes[gene_index])
            return [each.read(genes) for each in items[:length]]

        return Codec(write, read)

    def _branch(self, node: Branch, condition: Condition | None) -> Codec:
        kinds, gene_index = list(node.options), len(self.genes)
        label = self._choice(kinds, condition)
        options = {
            kind: self._group(node.options[kind], Condition(gene_index, index, index))
            for index, kind in enumerate(kinds)
        }

        def write(value: Any, genes: dict[int, float]) -> None:
            label.write(value["kind"], genes)
            options[value["kind"]].write(value, genes)

        def read(genes: Sequence[float]) -> Any:
            kind = label.read(genes)
            return {"kind": kind, **options[kind].read(genes)}

        return Codec(write, read)

    def _subset(self, node: Subset, condition: Condition | None) -> Codec:
        keys, first = list(map(fingerprint, node.values)), len(self.genes)
        for key in keys:
            self._add(Gene("member", 2, f"member {key}", condition))
        self.subsets.append((slice(first, len(self.genes)), node.size))

        def write(value: Any, genes: dict[int, float]) -> None:
            chosen = set(map(fingerprint, value))
            genes.update((first + index, key in chosen) for index, key in enumerate(keys))

        return Codec(write, lambda genes: [each for i, each in enumerate(node.values) if genes[first + i]])

    def _ordered_subset(self, node: Subset, condition: Condition | None) -> Codec:
        """Encode a parameter that picks an ordered subset, as the swaps of a Fisher-Yates shuffle.

        Each position of the subset gets one gene, which selects the remaining value that is swapped into that
        position. So mutating a gene moves only a few values.
        """
        keys, first = list(map(fingerprint, node.values)), len(self.genes)
        for place in range(node.size):
            self._add(Gene("label", len(keys) - place, f"place {place} {fingerprint(keys)}", condition))

        def write(value: Any, genes: dict[int, float]) -> None:
            order = list(keys)
            for place, item in enumerate(value):
                other = order.index(fingerprint(item))
                genes[first + place] = other - place
                order[place], order[other] = order[other], order[place]

        def read(genes: Sequence[float]) -> Any:
            order = list(node.values)
            for place in range(node.size):
                other = place + int(genes[first + place])
                order[place], order[other] = order[other], order[place]
            return order[: node.size]

        return Codec(write, read)

    def _choice(self, values: list[Any], condition: Condition | None) -> Codec:
        kind: Literal["label", "number"] = "label"
        if all(type(value) in (int, float) for value in values):
            kind = "number"
            values = sorted(values)
        indexes = {fingerprint(value): index for index, value in enumerate(values)}
        gene_index = self._add(Gene(kind, len(values), fingerprint(values), condition))

        def write(value: Any, genes: dict[int, float]) -> None:
            genes[gene_index] = indexes[fingerprint(value)]

        return Codec(write, lambda genes: values[int(genes[gene_index])])

    def _range(self, node: Int | Float, condition: Condition | None) -> Codec:
        size, step = node.count(), node.step or 1
        relative_step = 0.0
        if node.log and size:
            relative_step = step / node.low
        gene_index = self._add(Gene("number", size, node.model_dump_json(), condition, relative_step))

        def scaled(value: float) -> float:
            if node.log:
                return math.log(value)
            return value / 2  # so that the distance between any two floats is finite

        low, high = scaled(node.low), scaled(node.high)

        def write(value: Any, genes: dict[int, float]) -> None:
            if size:
                genes[gene_index] = min(round(value / step - node.low / step), size - 1)
            else:
                genes[gene_index] = (scaled(value) - low) / ((high - low) or 1)

        def read(genes: Sequence[float]) -> Any:
            if size:
                return node.at(min(int(genes[gene_index]), size - 1))
            place = min(low + genes[gene_index] * (high - low), high)
            value = math.exp(place) if node.log else place * 2
            return min(max(value, node.low), node.high)

        return Codec(write, read)
