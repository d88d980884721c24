"""Estimate which decisions explain the ranking of a search's results.

The method is forward selection. Decisions are added to an additive model of the results' ranks one by one,
the most significant first, until an F-test finds no more that are significant. Each decision is credited only
with the variance that the earlier ones left unexplained. So a decision gets no credit for a value that the
sampler merely kept while it improved another decision.
"""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from nasq.analysis.levels import levels_of
from nasq.samplers.encoding.genome import Array
from nasq.spec.objective import ranks
from nasq.spec.space import Space
from nasq.spec.values import Params

_MIN_RESULTS = 10
_MAX_RESULTS = 2000
_MAX_CANDIDATES = 100
_MAX_REPORTED = 10
_MAX_P_VALUE = 0.02


class Importance(NamedTuple):
    """How much one decision affects the results."""

    decision: str
    share: float
    """The fraction of the ranks' variance that the decision explains, from 0 to 1."""
    best: str
    """The decision's value, or range of values, with the best results."""


def importances(space: Space, results: Sequence[tuple[Params, float]]) -> list[Importance]:
    """Return the decisions that have a significant effect, the most important first.

    Each result is an architecture and its score, for which lower is better.
    """
    if len(results) < _MIN_RESULTS or len({score for _, score in results}) < 2:
        return []
    if len(results) > _MAX_RESULTS:  # sampled at random, since a fixed stride could align with a grid
        results = Random(0).sample(results, _MAX_RESULTS)
    decisions = levels_of(space, [params for params, _ in results])
    order = np.array(ranks([score for _, score in results]))
    residuals = order - order.mean()
    total, degrees_of_freedom = residuals @ residuals, len(order) - 1
    labels = {name: list(dict.fromkeys(levels.values())) for name, levels in decisions.items()}

    def own_columns(name: str) -> Array:
        return _columns(decisions[name], labels[name], len(order))

    candidates = sorted(
        decisions, key=lambda name: _fit(own_columns(name), residuals, degrees_of_freedom).p_value
    )
    columns = {name: own_columns(name) for name in candidates[:_MAX_CANDIDATES]}
    found: list[Importance] = []
    while columns and len(found) < _MAX_REPORTED and residuals @ residuals > 1e-9 * total:
        fits = {name: _fit(each, residuals, degrees_of_freedom) for name, each in columns.items()}
        name = min(fits, key=lambda name: (fits[name].p_value, -fits[name].gain))
        if (fit := fits[name]).p_value > _MAX_P_VALUE:
            break
        own = columns.pop(name)
        # Ridge regression, which shrinks the effects of rare values.
        effects = np.linalg.solve(own.T @ own + np.eye(own.shape[1]), own.T @ residuals)
        found.append(Importance(name, float(fit.gain / total), labels[name][effects.argmin()]))
        residuals = residuals - fit.basis @ (fit.basis.T @ residuals)
        columns = {name: each - fit.basis @ (fit.basis.T @ each) for name, each in columns.items()}
        degrees_of_freedom -= fit.basis.shape[1]
    return sorted(found, key=lambda each: -each.share)


class _Fit(NamedTuple):
    """The result of regressing the residuals on one decision."""

    p_value: float
    """The probability that a decision without any effect would fit as well."""
    gain: float
    """The explained sum of squares, minus what a decision without any effect would explain."""
    basis: Array
    """An orthonormal basis of the decision's columns."""


def _fit(columns: Array, residuals: Array, degrees_of_freedom: int) -> _Fit:
    """Regress the residuals on one decision's columns, and test the fit with an F-test."""
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    basis = vectors[:, singular_values > 1e-6]
    if not 0 < (used := basis.shape[1]) < degrees_of_freedom:
        return _Fit(1, 0, basis)
    gain = np.sum((basis.T @ residuals) ** 2)
    noise = max(residuals @ residuals - gain, 1e-12) / (degrees_of_freedom - used)
    return _Fit(fdtrc(used, degrees_of_freedom - used, gain / used / noise), gain - used * noise, basis)


def _columns(levels: dict[int, str], labels: list[str], rows: int) -> Array:
    """One-hot encode a decision's levels, with a row for each result.

    The columns are centred where the decision is active, and zero elsewhere, because the effect of being
    active belongs to the parent decision.
    """
    columns = np.zeros((rows, len(labels)))
    active = np.array([[level == label for label in labels] for level in levels.values()], float)
    columns[list(levels)] = active - active.mean(axis=0)
    return columns
