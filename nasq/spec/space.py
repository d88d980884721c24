"""The parts of a search space that contain other parts: `Space`, `Repeat` and `Branch`.

`distributions.py` describes the methods that every part, or node, has.
"""

import math
from random import Random
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, RootModel, field_validator, model_validator

from nasq.errors import did_you_mean
from nasq.spec.distributions import Choice, FieldPath, Float, Int, Subset, reject_value, short_json
from nasq.spec.fields import Integer, Spec, refuse
from nasq.spec.values import Params, plain

MAX_DECISIONS = 10_000
"""The maximum number of decisions in a space, counting every repeat at its maximum length."""


def _parse_node(value: Any) -> Any:
    """Parse one entry of a search space: a list of choices, a mapping with a `type`, or a nested space."""
    if isinstance(value, (*_TYPES.values(), Space)):
        return value
    if isinstance(value, list | tuple | range):
        return Choice(values=list(value))
    if not isinstance(value, dict):
        raise ValueError(
            f"expected a list of values or a mapping with a type, not {value!r}; "
            "a fixed value is a list of one"
        )
    kind = value.get("type")
    if isinstance(kind, str):
        if kind.lower() not in _TYPES:
            refuse(f"unknown type {kind!r}; {did_you_mean(kind, _TYPES)}", "type")
        return _TYPES[kind.lower()].model_validate({**value, "type": kind.lower()})
    if _lacks_its_type(value):
        refuse(f"is missing; expected one of: {', '.join(_TYPES)}", "type")
    return Space.model_validate(value)


def _lacks_its_type(mapping: dict[Any, Any]) -> bool:
    """Return whether a mapping looks like a parameter's definition whose `type` key was forgotten.

    An example is `{low: 1, high: 5}`. Any other mapping without `type` is a nested search space.
    """
    return set(mapping) in ({"values"}, {"options"}) or any(
        isinstance(mapping.get(key), int | float) for key in ("low", "high", "size", "min", "max")
    )


Node = Annotated["Choice | Int | Float | Subset | Repeat | Branch | Space", BeforeValidator(_parse_node)]


class Space(RootModel[dict[str, Node]]):
    """A search space: a mapping from names to decisions, which are the parameters to search.

    An entry that is a mapping without a `type` key is a nested space.
    """

    model_config = ConfigDict(defer_build=True)

    @field_validator("root", mode="before")
    @classmethod
    def _plain_names(cls, nodes: Any) -> Any:
        if not isinstance(nodes, dict):
            return nodes
        for name in nodes:
            if not isinstance(name, str):
                refuse("a name must be text; put it in quotes", str(name))
            if not name or set(name) & set(".{}"):
                refuse("a name may not be empty, nor hold a dot or a brace; for a.b, nest b in a", name)
        return nodes

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        decisions = _count_decisions(self)
        if decisions > MAX_DECISIONS:
            raise ValueError(f"has up to {decisions:,} decisions; the limit is {MAX_DECISIONS:,}")
        return self

    def count(self) -> int | None:
        counts = [node.count() for node in self.root.values()]
        if None in counts:
            return None
        return math.prod(count for count in counts if count)

    def at(self, index: int) -> Params:
        return dict(zip(self.root, _combination_at(list(self.root.values()), index), strict=True))

    def sample(self, rng: Random) -> Params:
        return {name: node.sample(rng) for name, node in self.root.items()}

    def check(self, value: Any, path: FieldPath) -> Params:
        if not isinstance(value, dict):
            reject_value(path, f"expected a mapping, not {short_json(value)}")
        for name in value:
            if name not in self.root:
                reject_value((*path, name), f"not in the space; {did_you_mean(name, self.root)}")
        for name in self.root:
            if name not in value:
                reject_value((*path, name), "is missing")
        return {name: node.check(value[name], (*path, name)) for name, node in self.root.items()}

    def architecture(self, params: Any, *path: str | int) -> Params:
        """Validate an architecture that a user wrote, and return it in the form that samplers produce."""
        try:
            params = plain(params)
        except ValueError as error:
            reject_value(path, str(error))
        return self.check(params, path)


class Repeat(Spec):
    """A searchable list of `min` to `max` items, such as a variable number of layers.

    Each item is chosen independently from `of`, which is a single parameter or a nested search space.
    """

    type: Literal["repeat"] = "repeat"
    min: Annotated[Integer, Field(ge=0)] = 1
    max: Annotated[Integer, Field(ge=0)]
    of: Node

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        if self.min > self.max:
            refuse(f"{self.min} is above max, {self.max}", "min")
        return self

    def count(self) -> int | None:
        each = self.of.count() if self.max else 1
        if each is None:
            return None
        if each == 1:
            return self.max - self.min + 1
        return int(each ** (self.max + 1) - each**self.min) // (each - 1)

    def at(self, index: int) -> list[Any]:
        each, length = self.of.count() or 1, self.min
        while index >= each**length:
            index -= each**length
            length += 1
        return _combination_at([self.of] * length, index)

    def sample(self, rng: Random) -> list[Any]:
        return [self.of.sample(rng) for _ in range(rng.randint(self.min, self.max))]

    def check(self, value: Any, path: FieldPath) -> list[Any]:
        if not isinstance(value, list) or not self.min <= len(value) <= self.max:
            reject_value(path, f"expected a list of {self.min} to {self.max} items, not {short_json(value)}")
        return [self.of.check(item, (*path, index)) for index, item in enumerate(value)]


_Option = Annotated[Space, BeforeValidator(lambda option: {} if option is None else option)]


class Branch(Spec):
    """A searchable choice among named `options`, each of which has a search space of its own.

    The value is a dict with the chosen option's name under `kind`, and that option's own parameters.
    """

    type: Literal["branch"] = "branch"
    options: Annotated[dict[str, _Option], Field(min_length=1)]

    @model_validator(mode="after")
    def _reserve_kind(self) -> Self:
        for kind, option in self.options.items():
            if "kind" in option.root:
                refuse("inside a branch, kind holds the option's name; use another", "options", kind, "kind")
        return self

    def count(self) -> int | None:
        counts = [option.count() for option in self.options.values()]
        if None in counts:
            return None
        return sum(count for count in counts if count)

    def at(self, index: int) -> Params:
        for kind, option in self.options.items():
            count = option.count() or 1
            if index < count:
                return {"kind": kind, **option.at(index)}
            index -= count
        raise IndexError(index)

    def sample(self, rng: Random) -> Params:
        kind = rng.choice(list(self.options))
        return {"kind": kind, **self.options[kind].sample(rng)}

    def check(self, value: Any, path: FieldPath) -> Params:
        if not isinstance(value, dict) or not isinstance(value.get("kind"), str):
            reject_value(path, f"expected a mapping with a kind, not {short_json(value)}")
        kind = value["kind"]
        if kind not in self.options:
            reject_value((*path, "kind"), f"unknown option {kind!r}; {did_you_mean(kind, self.options)}")
        rest = {name: item for name, item in value.items() if name != "kind"}
        return {"kind": kind, **self.options[kind].check(rest, path)}


def flat_decisions(
    space: Space, prefix: str = ""
) -> "dict[str, Choice | Int | Float | Subset | Repeat | Branch]":
    """Return a space's decisions by their dotted paths through nested spaces."""
    found: dict[str, Choice | Int | Float | Subset | Repeat | Branch] = {}
    for name, node in space.root.items():
        if isinstance(node, Space):
            found |= flat_decisions(node, f"{prefix}{name}.")
        else:
            found[prefix + name] = node
    return found


def _combination_at(nodes: list[Node], index: int) -> list[Any]:
    """Return element number `index` of the Cartesian product of the nodes' values.

    The last node changes fastest.
    """
    values = []
    for node in reversed(nodes):
        index, own = divmod(index, node.count() or 1)
        values.append(node.at(own))
    return values[::-1]


def _count_decisions(node: Node) -> int:
    """Count the decisions in a part of a search space. A `Repeat` is counted at its maximum length."""
    if isinstance(node, Space):
        return sum(map(_count_decisions, node.root.values()))
    if isinstance(node, Repeat):
        return 1 + node.max * max(_count_decisions(node.of), 1)
    if isinstance(node, Branch):
        return 1 + sum(map(_count_decisions, node.options.values()))
    return 1


_TYPES: dict[str, type[Spec]] = {
    "choice": Choice,
    "int": Int,
    "float": Float,
    "subset": Subset,
    "repeat": Repeat,
    "branch": Branch,
}
