"""Which decisions explain the order of a search's results.

One additive model is fitted to the results' ranks. A decision's importance is how much worse it fits without
that decision, less what chance would give. So a decision gets no credit for a value that the sampler merely
kept while it improved others.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nasq.search.agreement import ranks
from nasq.search.genome import Array
from nasq.spec.values import Params, flatten

_LEAST_RESULTS = 10
_MOST_RESULTS = 2000
_MOST_DECISIONS = 100
_MOST_LEVELS = 8
_RANGES = 5
_RIDGE = 0.3


class Importance(NamedTuple):
    decision: str
    share: float
    """Of the ranks' variance, from 0 to 1."""
    best: str
    """The value, or the range of values, that does best."""


def importances(results: Sequence[tuple[Params, float]]) -> list[Importance]:
    """The most important first. Each result is an architecture and its score, of which lower is better."""
    results = results[:: -(-len(results) // _MOST_RESULTS) or 1]
    decisions = _decisions([params for params, _ in results])
    if len(results) < _LEAST_RESULTS or len({score for _, score in results}) < 2 or not decisions:
        return []
    order = np.array(ranks([score for _, score in results]))
    order -= order.mean()
    levels = {name: list(dict.fromkeys(values.values())) for name, values in decisions.items()}
    columns = np.hstack([_columns(decisions[name], levels[name], len(order)) for name in decisions])
    inverse = np.linalg.inv(columns.T @ columns + _RIDGE * np.eye(columns.shape[1]))
    effects = inverse @ (columns.T @ order)
    freedom = 1 - _RIDGE * np.diag(inverse)
    noise = np.sum((order - columns @ effects) ** 2) / max(len(order) - 1 - freedom.sum(), 1)
    found, start = [], 0
    for name, labels in levels.items():
        own = slice(start, start := start + len(labels))
        gain = effects[own] @ np.linalg.solve(inverse[own, own], effects[own]) - noise * freedom[own].sum()
        found.append(Importance(name, max(float(gain / (order @ order)), 0), labels[effects[own].argmin()]))
    return sorted(found, key=lambda each: -each.share)


def _decisions(architectures: list[Params]) -> dict[str, dict[int, str]]:
    """Those that vary, each with its level in the architectures where it is active."""
    values: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, params in enumerate(architectures):
        for path, value in flatten(params).items():
            if isinstance(value, list):
                values[f"{path} (length)"][row] = len(value)
            elif not isinstance(value, dict):
                values[path][row] = value
    levelled = ((name, _levelled(values[name])) for name in sorted(values, key=lambda n: -len(values[n])))
    varying = [(name, levels) for name, levels in levelled if len(set(levels.values())) > 1]
    return dict(varying[:_MOST_DECISIONS])


def _levelled(values: dict[int, Any]) -> dict[int, str]:
    if all(type(value) in (int, float) for value in values.values()):
        ordered = sorted(set(values.values()))
        if len(ordered) > _MOST_LEVELS:
            parts = np.array_split(np.array(ordered, object), _RANGES)
            ranges = {value: f"{part[0]:.4g} to {part[-1]:.4g}" for part in parts for value in part}
            return {row: ranges[value] for row, value in values.items()}
    labels = {row: value if isinstance(value, str) else json.dumps(value) for row, value in values.items()}
    common = dict(Counter(labels.values()).most_common(2 * _MOST_LEVELS))
    return {row: label if label in common else "another value" for row, label in labels.items()}


def _columns(levels: dict[int, str], labels: list[str], rows: int) -> Array:
    """Centred where the decision is active, and zero elsewhere, as being active is its parent's doing."""
    columns = np.zeros((rows, len(labels)))
    active = np.array([[level == label for label in labels] for level in levels.values()], float)
    columns[list(levels)] = active - active.mean(axis=0)
    return columns
