"""Gaussian process regression, with a kernel weight for each feature that is fitted under a prior."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from nasq.samplers.bayes.features import Features
from nasq.samplers.encoding.genome import Array

_JITTER = 1e-4
MEAN_VARIANCE = 1.0
"""The prior variance of the constant mean."""
_PRIOR_STDS = np.array([0.5, 1, 1])
"""The prior standard deviations of the logarithms of the kernel's `local`, `linear` and `noise`."""
_FIT_STEPS = 12


@dataclass(frozen=True)
class Kernel:
    """The covariance function `local * exp(-squared distance) + linear * inner product + constant`.

    `weights` scales each feature's squared difference, and `noise` is the variance of an observation.
    """

    weights: Array
    local: float
    linear: float
    noise: float

    def scaled(self, points: Array) -> Array:
        """Apply the feature weights to points. The other methods take points that are scaled in this way."""
        scaled: Array = points * np.sqrt(self.weights)
        return scaled

    def parts(self, points: Array, others: Array) -> tuple[Array, Array]:
        """Return the RBF (`local`) term and the linear term of the covariance between two sets of points.

        Both sets must already have the feature weights applied, by `scaled`.
        """
        inner = points @ others.T
        local_term = inner - squared_norms(points)[:, None]
        local_term += inner
        local_term -= squared_norms(others) - math.log(self.local)
        inner *= self.linear
        return np.exp(local_term, out=local_term), inner

    def between(self, points: Array, others: Array) -> Array:
        """Return the covariance matrix between two sets of points that `scaled` has weighted."""
        local_term, inner = self.parts(points, others)
        local_term += inner
        local_term += MEAN_VARIANCE
        return local_term

    def variances(self, points: Array) -> Array:
        """Return the prior variance at each of the points, which `scaled` has weighted."""
        return self.local + self.linear * squared_norms(points) + MEAN_VARIANCE


def squared_norms(points: Array) -> Array:
    squares: Array = np.einsum("ij,ij->i", points, points)
    return squares


def inverse_cholesky(covariance: Array, noise: float) -> Array:
    """Add noise to a covariance matrix, and return its inverse Cholesky factor. Overwrites `covariance`."""
    covariance.flat[:: len(covariance) + 1] += noise + _JITTER
    if not len(covariance):
        return covariance
    factor, _ = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    inverse: Array = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    return inverse


class KernelPrior:
    """A log-normal prior over kernels. Each is given by `size` standard normal offsets from `centre`."""

    def __init__(self, centre: Kernel, features: Features) -> None:
        self._centre, self._groups = centre, features.weight_groups
        self._ends = np.cumsum([3, *(groups.max() + 1 for _, groups in self._groups)])
        self.size = int(self._ends[-1])

    def kernel_at(self, offsets: Array) -> Kernel:
        centre = self._centre
        own, *tied = np.split(offsets, self._ends[:-1])
        logs = sum(std * each[groups] for (std, groups), each in zip(self._groups, tied, strict=True))
        factors = np.exp(np.clip(_PRIOR_STDS * own, -8, 8)) * [centre.local, centre.linear, centre.noise]
        return Kernel(centre.weights * np.exp(np.clip(logs, -8, 8)), *factors.tolist())

    def gradient(self, kernel: Kernel, scaled: Array, parts: tuple[Array, Array], slope: Array) -> Array:
        """Return a loss's gradient by the offsets, given `slope`, its gradient by the covariance with noise.

        `parts` are the kernel's terms between the points `scaled`.
        """
        local_term = parts[0] * slope
        by_weight = ((2 * local_term + kernel.linear * slope) @ scaled * scaled).sum(axis=0)
        by_weight -= 2 * local_term.sum(axis=1) @ scaled**2
        own = _PRIOR_STDS * [local_term.sum(), np.vdot(slope, parts[1]), slope.trace() * kernel.noise]
        tied = [std * np.bincount(groups, by_weight) for std, groups in self._groups]
        return np.concatenate([own, *tied])


def negative_log_likelihood(covariance: Array, noise: float, targets: Array) -> tuple[float, Array]:
    """Return that of `targets`, up to a constant, and its gradient by `covariance`, which is overwritten."""
    inverse_factor = inverse_cholesky(covariance, noise)
    precision = inverse_factor.T @ inverse_factor
    alpha = precision @ targets
    value = alpha @ targets / 2 - np.log(inverse_factor.diagonal()).sum()
    return value, (precision - np.outer(alpha, alpha)) / 2


def most_probable(loss: Callable[[Array], tuple[float, Array]], start: Array, steps: int) -> Array:
    """Minimize a negative log likelihood of standard normal offsets, with their prior, in a few steps."""

    def with_prior(offsets: Array) -> tuple[float, Array]:
        value, gradient = loss(offsets)
        return value + offsets @ offsets / 2, gradient + offsets

    options = {"maxfun": steps, "maxiter": steps, "ftol": 1e-4}
    best: Array = minimize(with_prior, start, jac=True, method="L-BFGS-B", options=options).x
    return best


def fit_kernel(centre: Kernel, features: Features, points: Array, targets: Array) -> Kernel:
    """Return the maximum a posteriori kernel for the data, with a log-normal prior centred on `centre`."""
    prior = KernelPrior(centre, features)

    def loss(offsets: Array) -> tuple[float, Array]:
        kernel = prior.kernel_at(offsets)
        scaled = kernel.scaled(points)
        parts = kernel.parts(scaled, scaled)
        value, slope = negative_log_likelihood(parts[0] + parts[1] + MEAN_VARIANCE, kernel.noise, targets)
        return value, prior.gradient(kernel, scaled, parts, slope)

    return prior.kernel_at(most_probable(loss, np.zeros(prior.size), _FIT_STEPS))


class Predictor(Protocol):
    def at(self, points: Array) -> "Prediction":
        """Predict the target at each of the points."""


class Posterior:
    """A Gaussian process that is conditioned on observed points.

    There may be more `points` than `targets`. The extra points count as observed at their predicted means,
    which lowers the variance around them. Predictions use single precision, which is twice as fast.
    """

    def __init__(self, kernel: Kernel, points: Array, targets: Array) -> None:
        self._kernel = kernel
        scaled, known = kernel.scaled(points), len(targets)
        inverse_factor = inverse_cholesky(kernel.between(scaled, scaled), kernel.noise)
        whitened_targets = np.append(inverse_factor[:known, :known] @ targets, np.zeros(len(points) - known))
        self._points, self._inverse_cholesky, self._whitened_targets = (
            each.astype(np.float32) for each in (scaled, inverse_factor.T, whitened_targets)
        )

    def at(self, points: Array) -> "Prediction":
        """Predict the target at each of the points."""
        kernel = self._kernel
        scaled = kernel.scaled(points).astype(np.float32)
        explained = kernel.between(scaled, self._points) @ self._inverse_cholesky
        means = explained @ self._whitened_targets
        variances = kernel.variances(scaled) - squared_norms(explained)
        return Prediction(kernel, scaled, explained, means.astype(float), variances.astype(float))


@dataclass
class Prediction:
    """The posterior means and variances at a set of points."""

    kernel: Kernel
    scaled: Array
    explained: Array
    """The whitened covariance of each point with the observations, for updating the variances."""
    means: Array
    variances: Array

    @property
    def stds(self) -> Array:
        """The standard deviations, without the observation noise."""
        stds: Array = np.sqrt(np.maximum(self.variances, _JITTER))
        return stds

    def assume(self, index: int) -> None:
        """Update the variances as if point number `index` had been observed at its predicted mean."""
        prior = self.kernel.between(self.scaled, self.scaled[index : index + 1])[:, 0]
        shared = prior - self.explained @ self.explained[index]
        shared /= np.sqrt(max(self.variances[index], 0) + self.kernel.noise + _JITTER)
        shared = shared.clip(-self.stds, self.stds)  # keeps rounding errors from growing
        self.explained = np.column_stack([self.explained, shared.astype(np.float32)])
        self.variances = self.variances - shared**2
