"""What `bayes` predicts of an architecture: its value, whether it runs, and its constrained metrics."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import log_ndtr, ndtri

from nasq.samplers.bayes.features import Features
from nasq.samplers.bayes.gp import Kernel, Posterior, fitted
from nasq.samplers.encoding.genome import Array
from nasq.samplers.model_based import Observations
from nasq.spec.objective import Constraint

_BEST, _LATEST, _OTHERS = 80, 48, 32
"""The results that a model is made of, once there are more. This bounds the cost of a suggestion."""
_FIRST_FIT = 10
"""The kernel is fitted at so many results, and again whenever they have grown by a fifth."""


class Surrogate(ABC):
    """Its kernel is fitted to a stated number of the first results, so a restart finds the same one."""

    def __init__(self, evidence: Observations, features: Features, prior: Kernel) -> None:
        self._evidence, self._features, self._prior = evidence, features, prior
        self._fit = (0, prior)

    @abstractmethod
    def observed(self) -> Array:
        """A number for each result, or NaN."""

    def shaped(self, observed: Array) -> Array:
        return observed

    def posterior(self, assumed: Array) -> tuple[Posterior, Array, Array]:
        """Also gives the results that it is made of, and their targets. `assumed` rows have none."""
        chosen, targets = self._sample(len(self._evidence))
        points = self._features.of(np.vstack([self._evidence.rows[chosen], assumed]))
        return Posterior(self._kernel(), points, targets), chosen, targets

    def _kernel(self) -> Kernel:
        count, further = 0, _FIRST_FIT
        while further <= len(self._evidence):
            count, further = further, further + max(3, further // 5)
        if self._fit[0] != count:
            chosen, targets = self._sample(count)
            points = self._features.of(self._evidence.rows[chosen])
            telling = len(chosen) > _FIRST_FIT / 2 and targets.any()
            self._fit = (
                count,
                fitted(self._prior, self._features, points, targets) if telling else self._prior,
            )
        return self._fit[1]

    def _sample(self, count: int) -> tuple[Array, Array]:
        observed = self.observed()[:count]
        chosen = np.flatnonzero(~np.isnan(observed))
        if len(chosen) > _BEST + _LATEST + _OTHERS:
            best = np.argsort(-self._evidence.merits(slice(count))[chosen], kind="stable")[:_BEST]
            rest = np.delete(chosen, best)
            others = rest[np.linspace(0, len(rest) - _LATEST - 1, _OTHERS).astype(int)]
            chosen = np.concatenate([chosen[best], others, rest[-_LATEST:]])
        shaped = self.shaped(observed[chosen])
        return chosen, _standard(shaped, shaped)


def _standard(values: Array, among: Array) -> Array:
    standard: Array = (values - among.mean()) / (among.std() or 1) if len(among) else values
    return standard


class Value(Surrogate):
    def __init__(self, evidence: Observations, features: Features) -> None:
        super().__init__(evidence, features, Kernel(1.5 * features.weights, local=1, linear=0.5, noise=0.03))

    def observed(self) -> Array:
        return self._evidence.values

    def shaped(self, observed: Array) -> Array:
        """Normal scores of the ranks, so that neither the metric's scale nor a disaster matters."""
        ordered = np.sort(observed)
        ranks = np.searchsorted(ordered, observed) + np.searchsorted(ordered, observed, "right")
        scores: Array = ndtri(ranks / (2 * len(observed) or 1))
        return scores


class Bounded(Surrogate):
    """Something that must stay between two ends."""

    ends: Array

    def window(self) -> "Window | None":
        """None while the results do not tell architectures apart."""
        if np.isnan(observed := self.observed()).all() or np.nanmin(observed) == np.nanmax(observed):
            return None
        posterior, chosen, _ = self.posterior(self._evidence.rows[:0])
        return Window(posterior, *_standard(self.shaped(self.ends), self.shaped(observed[chosen])))


class Window:
    def __init__(self, posterior: Posterior, low: float, high: float) -> None:
        self._posterior, self._low, self._high = posterior, low, high

    def log_chance(self, points: Array) -> Array:
        forecast = self._posterior.at(points)
        spreads = np.sqrt(forecast.spreads**2 + forecast.kernel.noise)
        above, below = (forecast.means - self._low) / spreads, (self._high - forecast.means) / spreads
        chance: Array = log_ndtr(above) + log_ndtr(below)
        return chance


class Health(Bounded):
    """Whether a trial breaks. Failures that strike at random show as noise, and so mislead little."""

    ends = np.array([-np.inf, 0.5])

    def __init__(self, evidence: Observations, features: Features) -> None:
        super().__init__(evidence, features, Kernel(features.weights, local=1, linear=0.5, noise=0.1))

    def observed(self) -> Array:
        return self._evidence.broken.astype(float)


class Limit(Bounded):
    """Sizes and times are nearly sums over an architecture's parts, so its prior is mostly linear."""

    def __init__(
        self, evidence: Observations, features: Features, index: int, constraint: Constraint
    ) -> None:
        super().__init__(evidence, features, Kernel(features.weights, local=0.3, linear=2, noise=0.01))
        self._index = index
        low, high = constraint.min, constraint.max
        self.ends = np.array([-np.inf if low is None else low, np.inf if high is None else high])
        self._unit = max(abs(low or 0), abs(high or 0), 1e-30) if low or high else 1

    def observed(self) -> Array:
        return self._evidence.limited[:, self._index].clip(-1e250, 1e250)

    def shaped(self, observed: Array) -> Array:
        """Linear up to the limit, and logarithmic far past it."""
        shaped: Array = np.arcsinh(observed / self._unit)
        return shaped
