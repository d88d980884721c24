"""A space as a flat list of genes: one for each decision, with every repeat at its longest. Pure."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from nasq.spec.distributions import Choice, Float, Int, Subset
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.values import fingerprint


@dataclass(frozen=True)
class Condition:
    """A gene is active while its parent is active and holds a value from `low` to `high`."""

    parent: int
    low: int
    high: int


@dataclass(frozen=True)
class Gene:
    """It holds the index of a value, or where `size` is None a place from 0 to 1."""

    kind: Literal["label", "number", "member"]
    """Numbers have an order. A member says whether one value is in its subset."""
    size: int | None
    family: str
    """Equal for genes with the same values, such as the operations of a cell's edges."""
    condition: Condition | None
    stretch: float = 0
    """For whole steps that are drawn evenly in the logarithm: the step over the lowest value."""


@dataclass(frozen=True)
class Codec:
    write: Callable[[Any, dict[int, float]], None]
    """Note a value's active genes by their positions."""
    read: Callable[[Sequence[float]], Any]


class Layout:
    def __init__(self, space: Space) -> None:
        self.genes: list[Gene] = []
        self.subsets: list[tuple[slice, int]] = []
        """Each one's members, and how many of them are in."""
        self.codec = self._node(space, None)

    def _add(self, gene: Gene) -> int:
        self.genes.append(gene)
        return len(self.genes) - 1

    def _node(self, node: Node, when: Condition | None) -> Codec:
        if isinstance(node, Space):
            return self._group(node, when)
        if isinstance(node, Repeat):
            return self._repeat(node, when)
        if isinstance(node, Branch):
            return self._branch(node, when)
        if isinstance(node, Subset):
            return self._shuffle(node, when) if node.ordered and node.size else self._subset(node, when)
        if isinstance(node, Choice):
            return self._choice(node.values, when)
        return self._range(node, when)

    def _group(self, node: Space, when: Condition | None) -> Codec:
        parts = {name: self._node(part, when) for name, part in node.root.items()}

        def write(value: Any, genes: dict[int, float]) -> None:
            for name, part in parts.items():
                part.write(value[name], genes)

        return Codec(write, lambda genes: {name: part.read(genes) for name, part in parts.items()})

    def _repeat(self, node: Repeat, when: Condition | None) -> Codec:
        extra = node.max - node.min
        at = self._add(Gene("number", extra + 1, f"length {node.min} {node.max}", when))
        items = [
            self._node(node.of, when if index < node.min else Condition(at, index + 1 - node.min, extra))
            for index in range(node.max)
        ]

        def write(value: Any, genes: dict[int, float]) -> None:
            genes[at] = len(value) - node.min
            for item, codec in zip(value, items, strict=False):
                codec.write(item, genes)

        return Codec(write, lambda genes: [each.read(genes) for each in items[: node.min + int(genes[at])]])

    def _branch(self, node: Branch, when: Condition | None) -> Codec:
        kinds, at = list(node.options), len(self.genes)
        label = self._choice(kinds, when)
        options = {
            kind: self._group(node.options[kind], Condition(at, index, index))
            for index, kind in enumerate(kinds)
        }

        def write(value: Any, genes: dict[int, float]) -> None:
            label.write(value["kind"], genes)
            options[value["kind"]].write(value, genes)

        return Codec(write, lambda genes: {"kind": (kind := label.read(genes)), **options[kind].read(genes)})

    def _subset(self, node: Subset, when: Condition | None) -> Codec:
        keys, first = list(map(fingerprint, node.values)), len(self.genes)
        for key in keys:
            self._add(Gene("member", 2, f"member {key}", when))
        self.subsets.append((slice(first, len(self.genes)), node.size))

        def write(value: Any, genes: dict[int, float]) -> None:
            chosen = set(map(fingerprint, value))
            genes.update((first + index, key in chosen) for index, key in enumerate(keys))

        return Codec(write, lambda genes: [each for i, each in enumerate(node.values) if genes[first + i]])

    def _shuffle(self, node: Subset, when: Condition | None) -> Codec:
        """Each gene says which of the values left is swapped into its place, so a change moves few."""
        keys, first = list(map(fingerprint, node.values)), len(self.genes)
        for place in range(node.size):
            self._add(Gene("label", len(keys) - place, f"place {place} {fingerprint(keys)}", when))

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

    def _choice(self, values: list[Any], when: Condition | None) -> Codec:
        numbers = all(type(value) in (int, float) for value in values)
        values = sorted(values) if numbers else values
        indexes = {fingerprint(value): index for index, value in enumerate(values)}
        at = self._add(Gene("number" if numbers else "label", len(values), fingerprint(values), when))

        def write(value: Any, genes: dict[int, float]) -> None:
            genes[at] = indexes[fingerprint(value)]

        return Codec(write, lambda genes: values[int(genes[at])])

    def _range(self, node: Int | Float, when: Condition | None) -> Codec:
        size, step = node.count(), node.step or 1
        stretch = step / node.low if node.log and size else 0
        at = self._add(Gene("number", size, node.model_dump_json(), when, stretch))
        # Halved, so that the distance between any two floats is finite.
        low, high = (math.log(end) if node.log else end / 2 for end in (node.low, node.high))

        def write(value: Any, genes: dict[int, float]) -> None:
            if size:
                genes[at] = min(round(value / step - node.low / step), size - 1)
            else:
                genes[at] = ((math.log(value) if node.log else value / 2) - low) / ((high - low) or 1)

        def read(genes: Sequence[float]) -> Any:
            if size:
                return node.at(min(int(genes[at]), size - 1))
            place = min(low + genes[at] * (high - low), high)
            return min(max(math.exp(place) if node.log else place * 2, node.low), node.high)

        return Codec(write, read)
