"""The nodes of a search space that hold other nodes. `decisions.py` lists what every node does."""

import math
from random import Random
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, RootModel, field_validator, model_validator

from nasq.errors import nearest
from nasq.spec.distributions import Choice, Float, Int, Subset, Where, outside, shown
from nasq.spec.fields import Integer, Spec, refuse
from nasq.spec.values import Params, plain

MAX_DECISIONS = 10_000
"""The most decisions in a space, with every repeat at its longest."""


def _node(value: Any) -> Any:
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
            refuse(f"unknown type {kind!r}; {nearest(kind, _TYPES)}", "type")
        return _TYPES[kind.lower()].model_validate({**value, "type": kind.lower()})
    if _lacks_its_type(value):
        refuse(f"is missing; expected one of: {', '.join(_TYPES)}", "type")
    return Space.model_validate(value)


def _lacks_its_type(mapping: dict[Any, Any]) -> bool:
    """Whether this is a decision without `type`, not a group whose names happen to be the same."""
    return set(mapping) in ({"values"}, {"options"}) or any(
        isinstance(mapping.get(key), int | float) for key in ("low", "high", "size", "min", "max")
    )


Node = Annotated["Choice | Int | Float | Subset | Repeat | Branch | Space", BeforeValidator(_node)]


class Space(RootModel[dict[str, Node]]):
    """Named decisions. A mapping without `type` inside a space is a space again."""

    @field_validator("root", mode="before")
    @classmethod
    def _plain_names(cls, nodes: Any) -> Any:
        for name in nodes if isinstance(nodes, dict) else ():
            if not isinstance(name, str):
                refuse("a name must be text; put it in quotes", str(name))
            if not name or set(name) & set(".{}"):
                refuse("a name may not be empty, nor hold a dot or a brace", name)
        return nodes

    @model_validator(mode="after")
    def _not_too_many(self) -> Self:
        if (decisions := _decisions(self)) > MAX_DECISIONS:
            raise ValueError(f"has up to {decisions:,} decisions; the limit is {MAX_DECISIONS:,}")
        return self

    def count(self) -> int | None:
        counts = [node.count() for node in self.root.values()]
        return None if None in counts else math.prod(count for count in counts if count)

    def at(self, index: int) -> Params:
        return dict(zip(self.root, _each_at(list(self.root.values()), index), strict=True))

    def sample(self, rng: Random) -> Params:
        return {name: node.sample(rng) for name, node in self.root.items()}

    def check(self, value: Any, path: Where) -> Params:
        if not isinstance(value, dict):
            outside(path, f"expected a mapping, not {shown(value)}")
        for name in value:
            if name not in self.root:
                outside((*path, name), f"not in the space; {nearest(name, self.root)}")
        for name in self.root:
            if name not in value:
                outside((*path, name), "is missing")
        return {name: node.check(value[name], (*path, name)) for name, node in self.root.items()}

    def architecture(self, params: Any, *path: str | int) -> Params:
        """Check an architecture that a user wrote, and spell it as a sampler would."""
        try:
            params = plain(params)
        except ValueError as error:
            outside(path, str(error))
        return self.check(params, path)


class Repeat(Spec):
    """A list of `min` to `max` values of `of`, each decided by itself."""

    type: Literal["repeat"] = "repeat"
    min: Annotated[Integer, Field(ge=0)] = 1
    max: Annotated[Integer, Field(ge=0)]
    of: Node

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min > self.max:
            refuse(f"{self.min} is above max, {self.max}", "min")
        return self

    def count(self) -> int | None:
        each = self.of.count() if self.max else 1
        if each is None or each == 1:
            return each and self.max - self.min + 1
        return int(each ** (self.max + 1) - each**self.min) // (each - 1)

    def at(self, index: int) -> list[Any]:
        each, length = self.of.count() or 1, self.min
        while index >= each**length:
            index -= each**length
            length += 1
        return _each_at([self.of] * length, index)

    def sample(self, rng: Random) -> list[Any]:
        return [self.of.sample(rng) for _ in range(rng.randint(self.min, self.max))]

    def check(self, value: Any, path: Where) -> list[Any]:
        if not isinstance(value, list) or not self.min <= len(value) <= self.max:
            outside(path, f"expected a list of {self.min} to {self.max} items, not {shown(value)}")
        return [self.of.check(item, (*path, index)) for index, item in enumerate(value)]


_Option = Annotated[Space, BeforeValidator(lambda option: {} if option is None else option)]


class Branch(Spec):
    """One of `options`, given as its name under `kind` beside its own decisions."""

    type: Literal["branch"] = "branch"
    options: Annotated[dict[str, _Option], Field(min_length=1)]

    @model_validator(mode="after")
    def _kind_is_free(self) -> Self:
        for kind, option in self.options.items():
            if "kind" in option.root:
                refuse("inside a branch, kind holds the option's name; use another", "options", kind, "kind")
        return self

    def count(self) -> int | None:
        counts = [option.count() for option in self.options.values()]
        return None if None in counts else sum(count for count in counts if count)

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

    def check(self, value: Any, path: Where) -> Params:
        if not isinstance(value, dict) or not isinstance(kind := value.get("kind"), str):
            outside(path, f"expected a mapping with a kind, not {shown(value)}")
        if kind not in self.options:
            outside((*path, "kind"), f"unknown option {kind!r}; {nearest(kind, self.options)}")
        rest = {name: item for name, item in value.items() if name != "kind"}
        return {"kind": kind, **self.options[kind].check(rest, path)}


def _each_at(nodes: list[Node], index: int) -> list[Any]:
    """Combination number `index` of `nodes`; the last one changes fastest."""
    values = []
    for node in reversed(nodes):
        index, own = divmod(index, node.count() or 1)
        values.append(node.at(own))
    return values[::-1]


def _decisions(node: Node) -> int:
    if isinstance(node, Space):
        return sum(map(_decisions, node.root.values()))
    if isinstance(node, Repeat):
        return 1 + node.max * max(_decisions(node.of), 1)
    if isinstance(node, Branch):
        return 1 + sum(map(_decisions, node.options.values()))
    return 1


_TYPES: dict[str, type[Spec]] = {
    "choice": Choice,
    "int": Int,
    "float": Float,
    "subset": Subset,
    "repeat": Repeat,
    "branch": Branch,
}

Space.model_rebuild()
