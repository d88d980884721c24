"""Gaussian process regression on features, with a weight for each that is learnt under a prior."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import minimize

from nasq.samplers.bayes.features import Features
from nasq.samplers.encoding.genome import Array

_JITTER = 1e-4
_LEVEL = 1.0
"""The prior variance of the mean."""
_SPREADS = np.array([0.5, 1, 1])
"""How far `local`, `linear` and `noise` may move from the prior, in the logarithm."""
_FIT_STEPS = 12


@dataclass(frozen=True)
class Kernel:
    """`local * exp(-distance)`, plus `linear` times the inner product, plus a constant."""

    weights: Array
    local: float
    linear: float
    noise: float

    def scaled(self, points: Array) -> Array:
        scaled: Array = points * np.sqrt(self.weights)
        return scaled

    def parts(self, some: Array, others: Array) -> tuple[Array, Array]:
        inner = some @ others.T
        near = inner - _squares(some)[:, None]
        near += inner
        near -= _squares(others) - math.log(self.local)
        inner *= self.linear
        return np.exp(near, out=near), inner

    def between(self, some: Array, others: Array) -> Array:
        """Of points that are already scaled."""
        near, inner = self.parts(some, others)
        near += inner
        near += _LEVEL
        return near

    def variances(self, some: Array) -> Array:
        return self.local + self.linear * _squares(some) + _LEVEL


def _squares(points: Array) -> Array:
    squares: Array = np.einsum("ij,ij->i", points, points)
    return squares


def _whitener(covariance: Array, noise: float) -> Array:
    """The inverse of the Cholesky factor. It overwrites `covariance`."""
    covariance.flat[:: len(covariance) + 1] += noise + _JITTER
    if not len(covariance):
        return covariance
    factor, _ = lapack.dpotrf(covariance.T, lower=True, overwrite_a=True)
    inverse: Array = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0]
    return inverse


def fitted(prior: Kernel, features: Features, points: Array, targets: Array) -> Kernel:
    """The most probable kernel near `prior`."""
    ends = np.cumsum([3, *(groups.max() + 1 for _, groups in features.ties)])

    def kernel_at(moves: Array) -> Kernel:
        own, *tied = np.split(moves, ends[:-1])
        logs = sum(spread * each[groups] for (spread, groups), each in zip(features.ties, tied, strict=True))
        factors = np.exp(np.clip(_SPREADS * own, -8, 8)) * [prior.local, prior.linear, prior.noise]
        return Kernel(prior.weights * np.exp(np.clip(logs, -8, 8)), *factors.tolist())

    def loss(moves: Array) -> tuple[float, Array]:
        kernel = kernel_at(moves)
        scaled = kernel.scaled(points)
        near, inner = kernel.parts(scaled, scaled)
        whitener = _whitener(near + inner + _LEVEL, kernel.noise)
        precision = whitener.T @ whitener
        alpha = precision @ targets
        slope = (precision - np.outer(alpha, alpha)) / 2  # of the loss, by each entry of the covariance
        near *= slope
        by_weight = ((2 * near + kernel.linear * slope) @ scaled * scaled).sum(axis=0)
        by_weight -= 2 * near.sum(axis=1) @ scaled**2
        own = _SPREADS * [near.sum(), np.vdot(slope, inner), slope.trace() * kernel.noise]
        tied = [spread * np.bincount(groups, by_weight) for spread, groups in features.ties]
        value = (alpha @ targets + moves @ moves) / 2 - np.log(whitener.diagonal()).sum()
        return value, np.concatenate([own, *tied]) + moves

    options = {"maxfun": _FIT_STEPS, "maxiter": _FIT_STEPS, "ftol": 1e-4}
    return kernel_at(minimize(loss, np.zeros(ends[-1]), jac=True, method="L-BFGS-B", options=options).x)


class Posterior:
    """Points after those with `targets` count as observed at their predicted means.

    It predicts in single precision, which is twice as fast.
    """

    def __init__(self, kernel: Kernel, points: Array, targets: Array) -> None:
        self._kernel = kernel
        scaled, known = kernel.scaled(points), len(targets)
        whitener = _whitener(kernel.between(scaled, scaled), kernel.noise)
        white = np.append(whitener[:known, :known] @ targets, np.zeros(len(points) - known))
        self._points, self._whitener, self._white = (
            each.astype(np.float32) for each in (scaled, whitener.T, white)
        )

    def at(self, points: Array) -> "Prediction":
        kernel = self._kernel
        scaled = kernel.scaled(points).astype(np.float32)
        explained = kernel.between(scaled, self._points) @ self._whitener
        means, variances = explained @ self._white, kernel.variances(scaled) - _squares(explained)
        return Prediction(kernel, scaled, explained, means.astype(float), variances.astype(float))


@dataclass
class Prediction:
    kernel: Kernel
    scaled: Array
    explained: Array
    means: Array
    variances: Array

    @property
    def spreads(self) -> Array:
        spreads: Array = np.sqrt(np.maximum(self.variances, _JITTER))
        return spreads

    def assume(self, index: int) -> None:
        """Count one of the points as observed at its mean."""
        prior = self.kernel.between(self.scaled, self.scaled[index : index + 1])[:, 0]
        shared = prior - self.explained @ self.explained[index]
        shared /= np.sqrt(max(self.variances[index], 0) + self.kernel.noise + _JITTER)
        shared = shared.clip(-self.spreads, self.spreads)  # or rounding errors would feed on themselves
        self.explained = np.column_stack([self.explained, shared.astype(np.float32)])
        self.variances = self.variances - shared**2
