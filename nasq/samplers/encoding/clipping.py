"""Clip params to a search space. They may lie outside it, leave parameters out, or have other types."""

import math
from contextlib import suppress
from fractions import Fraction
from typing import Any

from nasq.errors import InputError
from nasq.samplers.encoding.genes import UNKNOWN
from nasq.samplers.learned.space import LearnedSpace
from nasq.spec.distributions import Choice, Subset
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.values import Params, fingerprint, flatten


def clipped(params: Params, space: Space | LearnedSpace) -> Params:
    """Return the nearest values that a space has, for those of the params that have any.

    The other parameters are left out, and such an item of a list is `UNKNOWN`.
    """
    if isinstance(space, LearnedSpace):
        return _clipped_group(flatten(params), dict(space.decisions))
    return _clipped_group(params, space.root)


def _clipped_group(values: Params, nodes: dict[str, Node]) -> Params:
    nearest = {name: _clipped(values[name], node) for name, node in nodes.items() if name in values}
    return {name: value for name, value in nearest.items() if value is not UNKNOWN}


def _clipped(value: Any, node: Node) -> Any:
    if isinstance(node, Choice):
        return _nearest_choice(value, node)
    if isinstance(node, Space | Branch):
        return _clipped_mapping(value, node)
    if isinstance(node, Repeat | Subset):
        return _clipped_list(value, node)
    if not _is_number(value):
        return UNKNOWN
    return min(max(value, node.low), node.high)


def _clipped_mapping(value: Any, node: Space | Branch) -> Any:
    if not isinstance(value, dict):
        return UNKNOWN
    if isinstance(node, Space):
        return _clipped_group(value, node.root)
    kind = value.get("kind")
    if not isinstance(kind, str) or kind not in node.options:
        return UNKNOWN
    return {"kind": kind, **_clipped_group(value, node.options[kind].root)}


def _clipped_list(value: Any, node: Repeat | Subset) -> Any:
    if not isinstance(value, list):
        return UNKNOWN
    if isinstance(node, Repeat):
        items = [_clipped(item, node.of) for item in value[: node.max]]
        return items + [UNKNOWN] * (node.min - len(items))
    offered = set(map(fingerprint, node.values))
    members = {fingerprint(item): item for item in value if fingerprint(item) in offered}
    return list(members.values())[: node.size] or UNKNOWN


def _nearest_choice(value: Any, node: Choice) -> Any:
    """Return the value itself, or the nearest number. Positive numbers are compared by their ratios."""
    with suppress(InputError):
        return node.check(value, ())
    numbers = list(filter(_is_number, node.values))
    if not numbers or not _is_number(value):
        return UNKNOWN
    if min(value, *numbers) > 0:
        return min(numbers, key=lambda each: abs(math.log(each) - math.log(value)))
    return min(numbers, key=lambda each: abs(Fraction(each) - Fraction(value)))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
