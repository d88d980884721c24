"""A Gaussian process over architectures and training progress, which predicts how each training ends.

The covariance of two observations is the sum of three terms:

- the architectures' kernel, times a smooth function of the two levels of progress;
- within one training, a rougher function of those levels, for its own deviations and its noise;
- a trend over the levels that all trainings share.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from nasq.samplers.bayes.features import Features
from nasq.samplers.bayes.gp import (
    MEAN_VARIANCE,
    Kernel,
    KernelPrior,
    Prediction,
    inverse_cholesky,
    most_probable,
    negative_log_likelihood,
    squared_norms,
)
from nasq.samplers.encoding.genome import Array

LEVELS_PER_DOUBLING, LEVELS = 4, 29
"""Progress is rounded to a level. Level 0 is a training's end, and the last is 1/128 of its length."""
_DEPTHS = np.linspace(0, 1, LEVELS)
_GAPS = np.abs(_DEPTHS[:, None] - _DEPTHS)
_TREND = 4 * np.outer(_DEPTHS, _DEPTHS)
_FIT_STEPS, _MOST_FITTED = 4, 220
"""A fit goes on from the last one for this many steps, on at most this many values. That bounds its time."""
_UNKNOWN_VARIANCE = 0.2
"""The share of the architectures' variance that is taken to be left when a new training begins."""

_WIDTH, _LOCAL, _LINEAR, _NOISE = 2.5, 0.5, 0.3, 0.05
"""The architectures' `Kernel` before any fit. `_WIDTH` is a factor on the features' weights."""
_TIME_PRIOR = np.array(
    [
        (np.log(0.55), 0.5),  # the distance in depth over which the architectures' order changes
        (-0.3, 0.5),  # how much more, as a logarithm, they differ at the start than at the end
        (np.log(0.1), 1),  # the variance of a training's own deviation
        (np.log(1.0), 0.7),  # the distance in depth over which that changes
        (0, 0.7),  # how much larger it is at the start than at the end
        (np.log(0.005), 1.2),  # the variance of the noise
    ]
)
"""The mean and the standard deviation of each parameter of the covariance over progress."""
_DOUBLINGS = (LEVELS - 1) // LEVELS_PER_DOUBLING
_KNOTS = np.linspace(0, 1, _DOUBLINGS + 1)
_PACE_STD, _SCALE_STD = 1.0, 0.2
"""Each doubling of progress has two more parameters: how fast the order changes in it, and how much the
values' spread does. These are the standard deviations of their logarithms."""
_TIME_SIZE = len(_TIME_PRIOR) + 2 * _DOUBLINGS


class Observed(NamedTuple):
    """The values on some trainings' curves."""

    points: Array
    """The features of each training's architecture."""
    trainings: Array
    """For each value, the index of its training. These never fall, and each training has a value."""
    levels: Array
    targets: Array

    def thinned(self, most: int) -> "Observed":
        """Return the curves of evenly spaced trainings, which have about `most` values."""
        count = len(self.points) * most // len(self.targets)
        if count >= len(self.points):
            return self
        kept = np.linspace(0, len(self.points) - 1, count).astype(int)
        is_kept = np.isin(self.trainings, kept)
        trainings = np.searchsorted(kept, self.trainings[is_kept])
        return Observed(self.points[kept], trainings, self.levels[is_kept], self.targets[is_kept])


def _over_levels(offsets: Array) -> Array:
    """Return two covariance matrices over the levels: the factor on the kernel, and a training's own term."""
    common, paces, scales = np.split(offsets.clip(-5, 5), [len(_TIME_PRIOR), len(_TIME_PRIOR) + _DOUBLINGS])
    length, growth, own, own_length, own_growth, noise = _TIME_PRIOR[:, 0] + _TIME_PRIOR[:, 1] * common
    paces = np.exp(_PACE_STD * paces)
    places = np.interp(_DEPTHS, _KNOTS, np.append(0, np.cumsum(paces) / _DOUBLINGS))
    gaps = np.abs(places[:, None] - places)
    scales = np.interp(_DEPTHS, _KNOTS, np.append(0, np.cumsum(_SCALE_STD * scales)))
    sums, scales = _DEPTHS[:, None] + _DEPTHS, scales[:, None] + scales
    distances = np.sqrt(3) * gaps / np.exp(length)
    shared = (1 + distances) * np.exp(scales + growth * sums - distances)
    deviation = np.exp(own + scales + own_growth * sums - gaps / np.exp(own_length))
    return np.array([shared, deviation + np.exp(noise) * np.eye(LEVELS)])


class CurvePrior:
    """The prior over the process's parameters, which are given as `size` standard normal offsets."""

    def __init__(self, features: Features) -> None:
        kernel = Kernel(_WIDTH * features.weights, _LOCAL, _LINEAR, _NOISE)
        self._architectures = KernelPrior(kernel, features)
        self.size = _TIME_SIZE + self._architectures.size

    def parts_at(self, offsets: Array) -> tuple[Kernel, Array]:
        """Return the architectures' kernel and the matrices of `_over_levels`."""
        return self._architectures.kernel_at(offsets[_TIME_SIZE:]), _over_levels(offsets[:_TIME_SIZE])

    def fit(self, observed: Observed, start: Array) -> Array:
        """Return offsets that explain the curves better than `start`."""
        observed = observed.thinned(_MOST_FITTED)
        trainings, levels = observed.trainings, observed.levels
        at_level = np.eye(LEVELS)[levels]
        starts = np.flatnonzero(np.diff(trainings, prepend=-1))
        is_same = trainings[:, None] == trainings
        trend = _spread(_TREND, levels)

        def loss(offsets: Array) -> tuple[float, Array]:
            kernel, over_levels = self.parts_at(offsets)
            scaled = kernel.scaled(observed.points)
            parts = kernel.parts(scaled, scaled)
            between = parts[0] + parts[1] + MEAN_VARIANCE + kernel.noise * np.eye(len(scaled))
            between, shared = _spread(between, trainings), _spread(over_levels[0], levels)
            covariance = between * shared + is_same * _spread(over_levels[1], levels) + trend
            value, slope = negative_log_likelihood(covariance, 0, observed.targets)
            by_matrices = np.array([at_level.T @ (slope * each) @ at_level for each in (between, is_same)])
            by_time = [
                np.vdot(by_matrices, _over_levels(offsets[: len(step)] + step) - over_levels) / 1e-6
                for step in 1e-6 * np.eye(_TIME_SIZE)
            ]
            by_kernel = np.add.reduceat(np.add.reduceat(slope * shared, starts), starts, axis=1)
            return value, np.append(by_time, self._architectures.gradient(kernel, scaled, parts, by_kernel))

        return most_probable(loss, start, _FIT_STEPS)


def _spread(matrix: Array, indexes: Array) -> Array:
    """Return the matrix with a row and a column for each of `indexes`."""
    return matrix.take(indexes, axis=1).take(indexes, axis=0)


class CurvePosterior:
    """The process, conditioned on the curves so far.

    `assumed` has the features of trainings that are under way. For new architectures, they count as having
    ended at their predicted means, which lowers the variance around them.
    """

    def __init__(self, kernel: Kernel, over_levels: Array, observed: Observed, assumed: Array) -> None:
        self._shared, self._own = over_levels
        self._observed, known = observed, len(observed.targets)
        self._kernel = Kernel(kernel.weights, kernel.local, kernel.linear, kernel.noise + self._own[0, 0])
        scaled = kernel.scaled(np.vstack([observed.points, assumed]))
        self._trainings = np.append(observed.trainings, np.arange(len(observed.points), len(scaled)))
        levels = np.append(observed.levels, np.zeros(len(assumed), int))
        self._between = kernel.between(scaled, scaled) + kernel.noise * np.eye(len(scaled))
        covariance = _spread(self._between, self._trainings)
        covariance *= _spread(self._shared, levels)
        covariance += _spread(_TREND, levels)
        rows, columns = np.nonzero(self._trainings[:, None] == self._trainings)
        covariance[rows, columns] += self._own[levels[rows], levels[columns]]
        self._inverse_factor = inverse_cholesky(covariance, 0)
        self._whitened = np.append(
            self._inverse_factor[:known, :known] @ observed.targets, np.zeros(len(assumed))
        )
        self._to_end = self._shared[0, levels]
        self._scaled = scaled.astype(np.float32)

    def ends_of(self, trainings: Array) -> tuple[Array, Array]:
        """Return the mean and the standard deviation of the final value of some of the observed trainings."""
        observed, known = self._observed, len(self._observed.targets)
        covariance = self._between[trainings][:, observed.trainings] * self._to_end[:known]
        covariance += (trainings[:, None] == observed.trainings) * self._own[0, observed.levels]
        explained = covariance @ self._inverse_factor[:known, :known].T
        variances = self._between[trainings, trainings] + self._own[0, 0] - squared_norms(explained)
        return explained @ self._whitened[:known], np.sqrt(variances.clip(min=1e-6))

    def at(self, points: Array) -> Prediction:
        """Predict the final value of a new training at each of the points."""
        scaled = self._kernel.scaled(points).astype(np.float32)
        explained = self._kernel.between(scaled, self._scaled) @ self._whitening
        means = explained @ self._whitened.astype(np.float32)
        variances = self._kernel.variances(scaled) - squared_norms(explained)
        return Prediction(self._kernel, scaled, explained, means.astype(float), variances.astype(float))

    @cached_property
    def _whitening(self) -> Array:
        """The matrix that turns the kernel's values with the trainings into whitened covariances."""
        starts = np.flatnonzero(np.diff(self._trainings, prepend=-1))
        whitening: Array = np.add.reduceat(self._inverse_factor.T * self._to_end[:, None], starts)
        return whitening.astype(np.float32)

    def shares_revealed(self, levels: Array, later: Array) -> Array:
        """Return the share of a final value's variance that is gone once a training has reached `later`.

        `levels` has one for each training, or `LEVELS` if it has not begun. `later` has a row for each.
        """
        unknown = _UNKNOWN_VARIANCE * self._shared + self._own
        now = np.vstack([unknown / np.sqrt(unknown.diagonal())[:, None], np.zeros(LEVELS)])[levels]
        now_end, now_later = now[:, :1], np.take_along_axis(now, later, axis=1)
        covariance = unknown[0, later] - now_end * now_later
        variances = (unknown[0, 0] - now_end**2) * (unknown[later, later] - now_later**2)
        shares: Array = (covariance**2 / variances.clip(min=1e-12)).clip(0, 0.99)
        return shares
