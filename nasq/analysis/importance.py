"""Estimate which decisions explain the ranking of a search's results.

The method is forward selection. Decisions are added to an additive model of the results' ranks one by one,
the most significant first, until an F-test finds no more that are significant. Each decision is credited only
with the variance that the earlier ones left unexplained. So a decision gets no credit for a value that the
sampler merely kept while it improved another decision.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from random import Random
from typing import Any, NamedTuple

import numpy as np
from scipy.special import fdtrc

from nasq.samplers.encoding.genome import Array
from nasq.spec.distributions import Subset
from nasq.spec.objective import ranks
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.values import Params, as_word

_MIN_RESULTS = 10
_MAX_RESULTS = 2000
_MAX_CANDIDATES = 100
_MAX_REPORTED = 10
_MAX_P_VALUE = 0.02
_MAX_UNGROUPED_NUMBERS = 8
_RANGES = 5
_MAX_LEVELS = 16


class Importance(NamedTuple):
    """How much one decision affects the results."""

    decision: str
    share: float
    """The fraction of the ranks' variance that the decision explains, from 0 to 1."""
    best: str
    """The decision's value, or range of values, with the best results."""


def importances(space: Space | None, results: Sequence[tuple[Params, float]]) -> list[Importance]:
    """Return the searched parameters that significantly affect the score, the most important first.

    Each result is an architecture and its score, for which lower is better. `space` is None for the flat
    parameters of an Optuna objective.
    """
    if len(results) < _MIN_RESULTS or len({score for _, score in results}) < 2:
        return []
    if len(results) > _MAX_RESULTS:  # sampled at random, since a fixed stride could align with a grid
        results = Random(0).sample(results, _MAX_RESULTS)
    decisions = _levels_of(space, [params for params, _ in results])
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
        fit = fits[name]
        if fit.p_value > _MAX_P_VALUE:
            break
        own = columns.pop(name)
        # Ridge regression, which shrinks the effects of rare values.
        effects = np.linalg.solve(own.T @ own + np.eye(own.shape[1]), own.T @ residuals)
        found.append(Importance(name, float(fit.gain / total), labels[name][effects.argmin()]))
        residuals = residuals - fit.basis @ (fit.basis.T @ residuals)
        columns = {name: each - fit.basis @ (fit.basis.T @ each) for name, each in columns.items()}
        degrees_of_freedom -= fit.basis.shape[1]
    return sorted(found, key=lambda each: -each.share)


class _Regression(NamedTuple):
    """How well one searched parameter explains the variation in the results that is still unexplained."""

    p_value: float
    """The probability that a decision without any effect would fit as well."""
    gain: float
    """The explained sum of squares, minus what a decision without any effect would explain."""
    basis: Array
    """An orthonormal basis of the decision's columns."""


def _fit(columns: Array, residuals: Array, degrees_of_freedom: int) -> _Regression:
    """Regress the residuals on one parameter's one-hot `columns`, and test the fit with an F-test."""
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    basis = vectors[:, singular_values > 1e-6]
    used = basis.shape[1]
    if not 0 < used < degrees_of_freedom:
        return _Regression(1, 0, basis)
    gain = np.sum((basis.T @ residuals) ** 2)
    noise = max(residuals @ residuals - gain, 1e-12) / (degrees_of_freedom - used)
    return _Regression(
        fdtrc(used, degrees_of_freedom - used, gain / used / noise), gain - used * noise, basis
    )


def _columns(levels: dict[int, str], labels: list[str], rows: int) -> Array:
    """One-hot encode one searched parameter, with a row for each result and a column for each label.

    `levels` gives the label of the parameter's value in each row that uses the parameter. The columns are
    centred over those rows, and are zero in the others, because the effect of using the parameter at all
    belongs to the branch or list that contains it.
    """
    columns = np.zeros((rows, len(labels)))
    active = np.array([[level == label for label in labels] for level in levels.values()], float)
    columns[list(levels)] = active - active.mean(axis=0)
    return columns


def _levels_of(space: Space | None, architectures: list[Params]) -> dict[str, dict[int, str]]:
    """Group each searched parameter's values into a few labelled levels, such as ranges of numbers.

    Return `{parameter name: {architecture's index: label}}`. An architecture appears only under the
    parameters that it uses. Parameters that do not vary are left out.
    """
    values: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, params in enumerate(architectures):
        active = params.items() if space is None else _active_decisions(space, params, "")
        for path, value in active:
            values[path.removeprefix(".")][row] = value
    levelled = {name: _to_levels(each) for name, each in values.items()}
    return {name: levels for name, levels in levelled.items() if len(set(levels.values())) > 1}


def _active_decisions(node: Node, value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and the value of each searched parameter that an architecture uses."""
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
        chosen = set(map(as_word, value))
        yield from ((f"{path} has {label}", label in chosen) for label in map(as_word, node.values))
    else:
        yield path, value


def _to_levels(values: dict[int, Any]) -> dict[int, str]:
    """Replace each value of one searched parameter with a text label, by which results are grouped.

    If there are many different numbers, they are grouped into ranges. Rare values share one label.
    """
    ranges = _ranges(sorted({value for value in values.values() if _is_number(value)}))
    labels = {}
    for row, value in values.items():
        if ranges and _is_number(value):
            labels[row] = ranges[value]
        else:
            labels[row] = as_word(value)
    common = dict(Counter(labels.values()).most_common(_MAX_LEVELS))
    rare = {row: "another value" for row, label in labels.items() if label not in common}
    return labels | rare


def _ranges(numbers: list[float]) -> dict[float, str]:
    """Split sorted numbers into a few ranges, and map each number to its range's label, such as `1 to 8`.

    Return an empty dict if there are too few numbers to need grouping. A label has enough digits to tell its
    range from the others.
    """
    if len(numbers) <= _MAX_UNGROUPED_NUMBERS:
        return {}
    cuts = [len(numbers) * part // _RANGES for part in range(_RANGES + 1)]
    parts = [numbers[start:end] for start, end in pairwise(cuts)]
    ends = {end for part in parts for end in (part[0], part[-1])}
    for digits in range(3, 18):
        written = {end: _written(end, digits) for end in ends}
        if len(set(written.values())) == len(ends):
            break
    return {number: f"{written[part[0]]} to {written[part[-1]]}" for part in parts for number in part}


def _written(number: float, digits: int) -> str:
    """Write an integer in full, and any other number with so many significant digits."""
    if isinstance(number, int):
        return str(number)
    return f"{number:.{digits}g}"


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)
