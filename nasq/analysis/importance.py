"""Which decisions explain the order of a search's results.

Decisions join an additive model of the results' ranks one by one, the surest first, for as long as an F-test
tells one from chance. Each is credited only with what those before it left unexplained. So a decision gets
nothing for a value that the sampler merely kept while it improved another.
"""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from nasq.analysis.correlation import ranks
from nasq.analysis.levels import levels_of
from nasq.samplers.encoding.genome import Array
from nasq.spec.space import Space
from nasq.spec.values import Params

_LEAST_RESULTS = 10
_MOST_RESULTS = 2000
_MOST_CANDIDATES = 100
_MOST_FOUND = 10
_MOST_CHANCE = 0.02


class Importance(NamedTuple):
    decision: str
    share: float
    """Of the ranks' variance, from 0 to 1."""
    best: str
    """The value, or the range of values, that does best."""


def importances(space: Space, results: Sequence[tuple[Params, float]]) -> list[Importance]:
    """The most important first. Each result is an architecture and its score, of which lower is better."""
    if len(results) < _LEAST_RESULTS or len({score for _, score in results}) < 2:
        return []
    if len(results) > _MOST_RESULTS:  # not every other one, which would fall into step with a grid
        results = Random(0).sample(results, _MOST_RESULTS)
    decisions = levels_of(space, [params for params, _ in results])
    order = np.array(ranks([score for _, score in results]))
    unexplained = order - order.mean()
    total, freedom = unexplained @ unexplained, len(order) - 1
    labels = {name: list(dict.fromkeys(levels.values())) for name, levels in decisions.items()}

    def own_columns(name: str) -> Array:
        return _columns(decisions[name], labels[name], len(order))

    candidates = sorted(decisions, key=lambda name: _fit(own_columns(name), unexplained, freedom).chance)
    columns = {name: own_columns(name) for name in candidates[:_MOST_CANDIDATES]}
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


def _columns(levels: dict[int, str], labels: list[str], rows: int) -> Array:
    """Centred where the decision is active, and zero elsewhere, as being active is its parent's doing."""
    columns = np.zeros((rows, len(labels)))
    active = np.array([[level == label for label in labels] for level in levels.values()], float)
    columns[list(levels)] = active - active.mean(axis=0)
    return columns
