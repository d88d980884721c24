"""Group each decision's values into a few labelled levels, by which results can be compared."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from nasq.spec.distributions import Subset
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.values import Params

_MAX_UNGROUPED_NUMBERS = 8
_RANGES = 5
_MAX_LEVELS = 16


def levels_of(space: Space, architectures: list[Params]) -> dict[str, dict[int, str]]:
    """Return, for each decision that varies, its level in each architecture in which it is active.

    The outer key is the decision's name, and the inner key is the architecture's index.
    """
    values: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, params in enumerate(architectures):
        for path, value in _active_decisions(space, params, ""):
            values[path.removeprefix(".")][row] = value
    levelled = {name: _to_levels(each) for name, each in values.items()}
    return {name: levels for name, levels in levelled.items() if len(set(levels.values())) > 1}


def _active_decisions(node: Node, value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each active decision of an architecture."""
    if isinstance(node, Space):
        for name, part in node.root.items():
            yield from _active_decisions(part, value[name], f"{path}.{name}")
    elif isinstance(node, Branch):
        yield f"{path}.kind", value["kind"]
        yield from _active_decisions(node.options[value["kind"]], value, path)
    elif isinstance(node, Repeat):
        yield f"{path} (length)", len(value)
        for index, item in enumerate(value):
            yield from _active_decisions(node.of, item, f"{path}.{index}")
    elif isinstance(node, Subset) and node.ordered:
        yield from ((f"{path}.{index}", item) for index, item in enumerate(value))
    elif isinstance(node, Subset):
        chosen = set(map(_label, value))
        yield from ((f"{path} has {label}", label in chosen) for label in map(_label, node.values))
    else:
        yield path, value


def _to_levels(values: dict[int, Any]) -> dict[int, str]:
    """Label one decision's values. Many numbers are grouped into ranges, and rare values share a label."""
    ranges = _ranges(sorted({value for value in values.values() if _is_number(value)}))
    labels = {
        row: ranges[value] if ranges and _is_number(value) else _label(value) for row, value in values.items()
    }
    common = dict(Counter(labels.values()).most_common(_MAX_LEVELS))
    return {row: label if label in common else "another value" for row, label in labels.items()}


def _ranges(numbers: list[float]) -> dict[float, str]:
    """Map each of the sorted numbers to the label of its range. Return nothing if there are only a few.

    A label has enough digits to tell its range from the others.
    """
    if len(numbers) <= _MAX_UNGROUPED_NUMBERS:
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
