"""The surrogate models of Bayesian optimization, which predict objectives, failures and constraints."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri

from nasq.samplers.bayes.features import Features
from nasq.samplers.bayes.gp import Kernel, Posterior, fit_kernel
from nasq.samplers.encoding.genome import Array
from nasq.samplers.observations import Observations
from nasq.spec.objective import Constraint, ranks

_BEST, _LATEST, _OTHERS = 80, 48, 32
"""With more results than these in total, a model uses the best, the latest and some evenly spaced others.

This bounds the cost of a proposal.
"""
_FIRST_FIT = 10
"""The kernel is first fitted at this many results, and again whenever their number has grown by a fifth."""


class Fit(NamedTuple):
    """A model's posterior, the indexes of the results that it uses, and their standardized targets."""

    posterior: Posterior
    chosen: Array
    targets: Array


class Surrogate(ABC):
    """A Gaussian process that predicts one quantity, such as the metric, from a trial's architecture.

    The kernel is refitted only at fixed numbers of results, each time to the results up to that number. So if
    the process that runs the sampler restarts, it computes the same kernel.
    """

    def __init__(self, observations: Observations, features: Features, prior: Kernel) -> None:
        self._observations, self._features, self._prior = observations, features, prior
        self._fit = (0, prior)

    @abstractmethod
    def observed(self) -> Array:
        """Return the quantity's value for each result, or NaN where it is unknown."""

    def transform(self, observed: Array) -> Array:
        """Transform observed values to the scale on which they are modelled."""
        return observed

    def fit(self, assumed: Array) -> Fit:
        """Condition the model on the results.

        `assumed` holds encoded architectures that have no value, such as those of running trials. They are
        treated as if they had been observed at their predicted means.
        """
        chosen, targets = self._training_data(len(self._observations))
        points = self._features.transform(np.vstack([self._observations.rows[chosen], assumed]))
        return Fit(Posterior(self._kernel(), points, targets), chosen, targets)

    def _kernel(self) -> Kernel:
        """Return the kernel for the current number of results, fitting it again if that is due."""
        count, next_fit = 0, _FIRST_FIT
        while next_fit <= self._observations.settled:
            count, next_fit = next_fit, next_fit + max(3, next_fit // 5)
        if self._fit[0] != count:
            chosen, targets = self._training_data(count)
            points = self._features.transform(self._observations.rows[chosen])
            kernel = self._prior
            if len(chosen) > _FIRST_FIT / 2 and targets.any():
                kernel = fit_kernel(self._prior, self._features, points, targets)
            self._fit = (count, kernel)
        return self._fit[1]

    def _training_data(self, count: int) -> tuple[Array, Array]:
        """Choose which of the first `count` results to fit the model to, so that the cost is bounded.

        Return their indexes and their standardized target values.
        """
        observed = self.observed()[:count]
        chosen = np.flatnonzero(~np.isnan(observed) & self._observations.current(count))
        if len(chosen) > _BEST + _LATEST + _OTHERS:
            best = np.argsort(-self._observations.fitness(slice(count))[chosen], kind="stable")[:_BEST]
            rest = np.delete(chosen, best)
            others = rest[np.linspace(0, len(rest) - _LATEST - 1, _OTHERS).astype(int)]
            chosen = np.concatenate([chosen[best], others, rest[-_LATEST:]])
        transformed = self.transform(observed[chosen])
        return chosen, _standardize(transformed, transformed)


def _standardize(values: Array, reference: Array) -> Array:
    """Standardize values with the mean and the standard deviation of `reference`."""
    if not len(reference):
        return values
    standardized: Array = (values - reference.mean()) / (reference.std() or 1)
    return standardized


def _quality_prior(features: Features) -> Kernel:
    return Kernel(1.5 * features.weights, local=1, linear=0.5, noise=0.03)


def _cost_prior(features: Features) -> Kernel:
    """Return a prior that is mostly linear, since sizes and times are nearly sums over a network's parts."""
    return Kernel(features.weights, local=0.3, linear=2, noise=0.01)


class ObjectiveModel(Surrogate):
    """The model of the metric of a search that has no other objective."""

    def __init__(self, observations: Observations, features: Features) -> None:
        super().__init__(observations, features, _quality_prior(features))

    def observed(self) -> Array:
        return self._observations.values[:, 0]

    def transform(self, observed: Array) -> Array:
        """Replace the metric's values with the standard normal quantiles of their ranks.

        The metric's scale and its outliers then do not matter.
        """
        scores: Array = ndtri(np.array(ranks(observed.tolist())) / (len(observed) or 1))
        return scores


class TradeoffModel(Surrogate):
    """The model of one of several objectives: either a quality, such as accuracy, or a cost.

    Ranks would not do here, since they hide how much of one objective is given up for how much of another.
    """

    def __init__(self, observations: Observations, features: Features, index: int, is_quality: bool) -> None:
        prior = _quality_prior(features) if is_quality else _cost_prior(features)
        super().__init__(observations, features, prior)
        self._index, self.is_quality = index, is_quality

    def observed(self) -> Array:
        return self._observations.values[:, self._index].clip(-1e100, 1e100)

    def transform(self, observed: Array) -> Array:
        """Return the utilities. Those of a quality are compressed below their median, where networks die."""
        utility = utilities(observed)
        if not self.is_quality or not len(utility):
            return utility
        best = utility.max()
        compressed: Array = np.arcsinh((utility - best) / (best - np.median(utility) or np.ptp(utility) or 1))
        return compressed


def utilities(values: Array) -> Array:
    """Put an objective's values, signed so that higher is better, on the scale of the hypervolume.

    Positive costs count by their ratios, so that halving a latency is worth the same at any latency.
    """
    if (values < 0).all():
        return -np.log(-values)
    return values


class BoundedModel(Surrogate):
    """A model of a quantity that must stay between two bounds for a trial to be feasible."""

    bounds: Array

    def is_measured(self) -> bool:
        """Return whether a measure stage, if the job has one, finds the violations before any training."""
        return False

    def feasibility(self) -> "Feasibility | None":
        """Return a predictor of whether an architecture keeps the modelled quantity within its bounds.

        Return None if the quantity has been the same in all results so far.
        """
        observed = self.observed()
        if np.isnan(observed).all() or np.nanmin(observed) == np.nanmax(observed):
            return None
        posterior, chosen, _ = self.fit(self._observations.rows[:0])
        low, high = _standardize(self.transform(self.bounds), self.transform(observed[chosen]))
        return Feasibility(posterior, low, high)


class Feasibility:
    """Predicts whether a modelled quantity lies between two bounds."""

    def __init__(self, posterior: Posterior, low: float, high: float) -> None:
        self._posterior, self._low, self._high = posterior, low, high

    def log_probability(self, points: Array) -> Array:
        """Return the log probability that an observation at each point is within the bounds."""
        prediction = self._posterior.at(points)
        stds = np.sqrt(prediction.stds**2 + prediction.kernel.noise)
        above, below = (prediction.means - self._low) / stds, (self._high - prediction.means) / stds
        log_p: Array = log_ndtr(above) + log_ndtr(below)
        return log_p


class FailureModel(BoundedModel):
    """The model of whether a trial fails. Random failures are modelled as noise, so they mislead little."""

    bounds = np.array([-np.inf, 0.5])

    def __init__(self, observations: Observations, features: Features) -> None:
        super().__init__(observations, features, Kernel(features.weights, local=1, linear=0.5, noise=0.1))

    def observed(self) -> Array:
        return self._observations.broken.astype(float)


class ConstraintModel(BoundedModel):
    """The model of one constraint's metric."""

    def __init__(
        self, observations: Observations, features: Features, index: int, constraint: Constraint
    ) -> None:
        super().__init__(observations, features, _cost_prior(features))
        self._index = index
        low, high = constraint.min, constraint.max
        self.bounds = np.array([-np.inf, np.inf])
        if low is not None:
            self.bounds[0] = low
        if high is not None:
            self.bounds[1] = high
        if low or high:
            self._unit = max(abs(low or 0), abs(high or 0), 1e-30)
        else:
            self._unit = 1

    def observed(self) -> Array:
        return self._observations.constraint_values[:, self._index].clip(-1e250, 1e250)

    def is_measured(self) -> bool:
        return not np.isnan(self.observed()[self._observations.is_measurement]).any()

    def transform(self, observed: Array) -> Array:
        """Rescale the metric's values: linearly up to the constraint's limit, logarithmically beyond."""
        transformed: Array = np.arcsinh(observed / self._unit)
        return transformed
