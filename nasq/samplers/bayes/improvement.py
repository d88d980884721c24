"""How much a trial is expected to improve on the results so far, with one objective or with several."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import erfcx, ndtr

from nasq._util.pareto import fronts
from nasq.samplers.bayes.gp import Prediction
from nasq.samplers.bayes.surrogates import Fit, TradeoffModel, utilities
from nasq.samplers.encoding.genome import Array

_MOST_EDGES = {2: 64, 3: 24, 4: 10}
"""By the number of objectives: into how many cells each is divided at most. A larger front is rounded."""
_COST_MARGIN = 0.5
"""A cost's reference lies this many standard deviations beyond the worst result."""
_TYPICAL, _MOST_BELOW_TYPICAL = 0.65, 0.7
"""A quality counts in full above this quantile of the space, but at most this quantile of the results."""
_WORTH_BELOW_TYPICAL = 0.1
"""What all of the range below that is worth, as a share of the range above. The cheapest networks are often
dead ones, so that end of the front is searched last."""
_FAR = 9
"""More standard deviations than any prediction lies from the results."""


class Improvement(Protocol):
    """The expected improvement over a job's results. Targets are values as their models see them."""

    def log_expected(self, predictions: Sequence[Prediction], exploration: float) -> Array:
        """Return the log expected improvement at each predicted point, given a prediction per objective.

        `exploration` multiplies the predictions' standard deviations.
        """

    def assume(self, targets: Array) -> None:
        """Note that trials are about to give these targets, one trial in each row."""


class ImprovementOnBest:
    """The improvement of a single objective over the target `best`."""

    def __init__(self, best: float) -> None:
        self._best = best

    def log_expected(self, predictions: Sequence[Prediction], exploration: float) -> Array:
        """Return the log expected improvement, which is finite even for predictions far below the best."""
        return log_expected_lead(predictions[0].means - self._best, _stds(predictions[0], exploration))

    def assume(self, targets: Array) -> None:
        """Do nothing: the lower variance around such trials is enough to keep others away."""


def log_expected_lead(means: Array, stds: Array) -> Array:
    """Return the log of the expected positive part of each normal variable."""
    z = (means / stds).clip(-1e3, 30)
    lead: Array = np.log(stds * (np.sqrt(2 / np.pi) + z * erfcx(-z / np.sqrt(2))) / 2) - z**2 / 2
    return lead


class _Axis(NamedTuple):
    """One objective's side of the hypervolume: targets from the reference up, and their utilities."""

    targets: Array
    utilities: Array


class HypervolumeImprovement:
    """The gain in the hypervolume of the Pareto front, with the objectives predicted independently.

    The front's coordinates divide the space of all objectives but the first into cells. The expected gain is
    a sum over these: the share of a cell that a trial is expected to reach, times its expected lead there in
    the first objective. `typical` has the features of some random architectures.
    """

    def __init__(
        self, models: Sequence[TradeoffModel], fits: Sequence[Fit], feasible: Array, typical: Array
    ) -> None:
        self._axes, columns = [], []
        for model, fit in zip(models, fits, strict=True):
            targets, first = np.unique(fit.targets, return_index=True)
            values = model.observed()[fit.chosen][first]
            predicted = None
            if model.is_quality:
                predicted = fit.posterior.at(typical).means
            self._axes.append(_axis(targets, utilities(values), predicted))
            if len(values):
                columns.append(np.interp(model.observed()[feasible], values, targets))
            else:
                columns.append(np.empty(0))
        self._front = np.empty((0, len(fits)))
        self.assume(np.column_stack(columns))

    def assume(self, targets: Array) -> None:
        points = np.vstack([self._front, targets])
        self._front = front = points[next(fronts(-points), [])]
        count = len(self._axes)
        most_edges = [_MOST_EDGES[2]] + [_MOST_EDGES[count]] * (count - 1)  # the first objective has no cells
        self._edges = [
            _edges(axis, column, most)
            for axis, column, most in zip(self._axes, front.T, most_edges, strict=True)
        ]
        lead, *reached = map(np.searchsorted, self._edges, front.T)
        best = np.zeros([len(edges) + 1 for edges in self._edges[1:]], int)
        np.maximum.at(best, tuple(reached), lead.clip(max=len(self._edges[0]) - 1))
        for dimension in range(best.ndim):  # a point covers every cell below its own
            best = np.flip(np.maximum.accumulate(np.flip(best, dimension), dimension), dimension)
        self._to_beat = best[(slice(1, None),) * best.ndim].ravel()
        """For each cell, the edge of the first objective up to which the front covers it."""

    def log_expected(self, predictions: Sequence[Prediction], exploration: float) -> Array:
        leads, *others = (
            _expected_beyond(edges, axis, prediction, exploration)
            for edges, axis, prediction in zip(self._edges, self._axes, predictions, strict=True)
        )
        widths = [-np.diff(beyond, append=0).clip(max=0) for beyond in others]
        areas = reduce(
            lambda one, other: (one[:, :, None] * other[:, None]).reshape(
                len(one), one.shape[1] * other.shape[1]
            ),
            widths,
        )
        gain: Array = np.log((areas * leads[:, self._to_beat]).sum(axis=1) + 1e-300)
        return gain


def _axis(targets: Array, utility: Array, typical: Array | None) -> _Axis:
    """Build an objective's axis from its results' distinct targets, in rising order, and their utilities.

    For a quality, `typical` has the predicted targets of random architectures.
    """
    if len(targets) < 2:
        targets = utility = np.array([-1.0, 1.0])
    utility = (utility - utility[0]) / (np.ptp(utility) or 1)
    worst, good, best = targets[0], np.quantile(targets, _MOST_BELOW_TYPICAL), targets[-1]
    slope_above = (1 - np.interp(good, targets, utility)) / (best - good or 1)
    line = ([worst - _FAR, *targets, best + _FAR], [-_FAR / (best - worst), *utility, 1 + _FAR * slope_above])
    if typical is None:
        start = worst - _COST_MARGIN
    else:
        start = min(np.quantile(typical, _TYPICAL), good)
    grid = np.append(np.linspace(start, best, 24), best + np.linspace(0, 2, 12)[1:] ** 2)
    worths = np.interp(grid, *line)
    if start <= worst:
        return _Axis(grid, worths)
    below = np.linspace(1, 0, 7, endpoint=False)
    return _Axis(
        np.append(start - below * (start - worst), grid),
        np.append(worths[0] - below * _WORTH_BELOW_TYPICAL * (1 - worths[0]), worths),
    )


def _edges(axis: _Axis, front: Array, most: int) -> Array:
    """Return the lower edges of an objective's cells: its reference, and at most so many of the front's."""
    edges = np.unique(np.append(front.clip(axis.targets[0], axis.targets[-1]), axis.targets[0]))
    kept: Array = edges[np.linspace(0, len(edges) - 1, min(most, len(edges))).round().astype(int)]
    return kept


def _expected_beyond(edges: Array, axis: _Axis, prediction: Prediction, exploration: float) -> Array:
    """Return, for each predicted point and each edge, by how much utility it is expected to pass the edge."""
    knots = np.union1d(axis.targets, edges)
    middles = (knots[1:] + knots[:-1]) / 2
    chances = ndtr((prediction.means[:, None] - middles) / _stds(prediction, exploration)[:, None])
    beyond: Array = (chances * np.diff(np.interp(knots, *axis)).clip(min=0)) @ (middles[:, None] > edges)
    return beyond


def _stds(prediction: Prediction, exploration: float) -> Array:
    """Return the standard deviations of an observation, which include its noise."""
    stds: Array = np.sqrt((exploration * prediction.stds) ** 2 + prediction.kernel.noise)
    return stds
