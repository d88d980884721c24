"""Architectures as a few labelled levels for each decision, to compare their results by."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from nasq.spec.distributions import Subset
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.values import Params

_MOST_NUMBERS = 8
_RANGES = 5
_MOST_LEVELS = 16


def levels_of(space: Space, architectures: list[Params]) -> dict[str, dict[int, str]]:
    """The decisions that vary, each with its levels by the index of each architecture that has it."""
    values: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, params in enumerate(architectures):
        for path, value in _decided(space, params, ""):
            values[path.removeprefix(".")][row] = value
    levelled = {name: _levelled(each) for name, each in values.items()}
    return {name: levels for name, levels in levelled.items() if len(set(levels.values())) > 1}


def _decided(node: Node, value: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, Space):
        for name, part in node.root.items():
            yield from _decided(part, value[name], f"{path}.{name}")
    elif isinstance(node, Branch):
        yield f"{path}.kind", value["kind"]
        yield from _decided(node.options[value["kind"]], value, path)
    elif isinstance(node, Repeat):
        yield f"{path} (length)", len(value)
        for index, item in enumerate(value):
            yield from _decided(node.of, item, f"{path}.{index}")
    elif isinstance(node, Subset) and node.ordered:
        yield from ((f"{path}.{index}", item) for index, item in enumerate(value))
    elif isinstance(node, Subset):
        chosen = set(map(_label, value))
        yield from ((f"{path} has {label}", label in chosen) for label in map(_label, node.values))
    else:
        yield path, value


def _levelled(values: dict[int, Any]) -> dict[int, str]:
    ranges = _ranges(sorted({value for value in values.values() if _is_number(value)}))
    labels = {
        row: ranges[value] if ranges and _is_number(value) else _label(value) for row, value in values.items()
    }
    common = dict(Counter(labels.values()).most_common(_MOST_LEVELS))
    return {row: label if label in common else "another value" for row, label in labels.items()}


def _ranges(numbers: list[float]) -> dict[float, str]:
    """Each number's range, written with enough digits to tell it from the others. Empty for a few numbers."""
    if len(numbers) <= _MOST_NUMBERS:
        return {}
    cuts = [len(numbers) * part // _RANGES for part in range(_RANGES + 1)]
    parts = [numbers[start:end] for start, end in pairwise(cuts)]
    ends = {end for part in parts for end in (part[0], part[-1])}
    for digits in range(3, 18):
        written = {end: str(end) if isinstance(end, int) else f"{end:.{digits}g}" for end in ends}
        if len(set(written.values())) == len(ends):
            break
    return {number: f"{written[part[0]]} to {written[part[-1]]}" for part in parts for number in part}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _label(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
