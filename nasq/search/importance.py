"""Which decisions explain the order of a search's results.

Decisions join an additive model of the results' ranks one by one, the surest first, for as long as an F-test
tells one from chance. Each is credited only with what those before it left unexplained. So a decision gets
nothing for a value that the sampler merely kept while it improved another.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc

from nasq.search.agreement import ranks
from nasq.search.genome import Array
from nasq.spec.values import Params, flatten

_LEAST_RESULTS = 10
_MOST_RESULTS = 2000
_MOST_DECISIONS = 100
_MOST_LEVELS = 8
_RANGES = 5
_MOST_FOUND = 10
_MOST_CHANCE = 0.02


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
    unexplained = order - order.mean()
    total, freedom = unexplained @ unexplained, len(order) - 1
    labels = {name: list(dict.fromkeys(levels.values())) for name, levels in decisions.items()}
    columns = {name: _columns(decisions[name], labels[name], len(order)) for name in decisions}
    found: list[Importance] = []
    while columns and len(found) < _MOST_FOUND and unexplained @ unexplained > 1e-9 * total:
        fits = {name: _fit(each, unexplained, freedom) for name, each in columns.items()}
        name = min(fits, key=lambda name: (fits[name].chance, -fits[name].gain))
        if (fit := fits[name]).chance > _MOST_CHANCE:
            break
        own = columns.pop(name)
        effects = np.linalg.solve(
            own.T @ own + np.eye(own.shape[1]), own.T @ unexplained
        )  # shrinks rare values
        found.append(Importance(name, float(fit.gain / total), labels[name][effects.argmin()]))
        unexplained = unexplained - fit.basis @ (fit.basis.T @ unexplained)
        columns = {name: each - fit.basis @ (fit.basis.T @ each) for name, each in columns.items()}
        freedom -= fit.basis.shape[1]
    return sorted(found, key=lambda each: -each.share)


class _Fit(NamedTuple):
    chance: float
    """That a decision without effect would fit as well."""
    gain: float
    """In the sum of squares, beyond what such a decision would give."""
    basis: Array


def _fit(columns: Array, unexplained: Array, freedom: int) -> _Fit:
    vectors, lengths, _ = np.linalg.svd(columns, full_matrices=False)
    basis = vectors[:, lengths > 1e-6]
    if not 0 < (used := basis.shape[1]) < freedom:
        return _Fit(1, 0, basis)
    gain = np.sum((basis.T @ unexplained) ** 2)
    noise = max(unexplained @ unexplained - gain, 1e-12) / (freedom - used)
    return _Fit(fdtrc(used, freedom - used, gain / used / noise), gain - used * noise, basis)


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
