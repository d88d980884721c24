"""Ridge regression, for quantities that are nearly sums over an architecture's parts, such as log time."""

import numpy as np

from nasq.samplers.bayes.features import Features
from nasq.samplers.encoding.genome import Array

_RIDGE = 0.03
"""The variance of an observation's noise, as a share of that between two random architectures."""


class Trend:
    """A linear function of the features, fitted to `values` at `points`. Without any, it is 0."""

    def __init__(self, features: Features, points: Array, values: Array) -> None:
        self._slopes, self._offset = np.zeros(len(features.weights)), 0.0
        if not len(values):
            return
        if np.ptp(values) > 1e-9:
            centred = points - points.mean(axis=0)
            weighted = centred * features.weights
            covariance = weighted @ centred.T + _RIDGE * np.eye(len(values))
            self._slopes = np.linalg.solve(covariance, values - values.mean()) @ weighted
        self._offset = (values - points @ self._slopes).mean()

    def at(self, points: Array) -> Array:
        predicted: Array = points @ self._slopes + self._offset
        return predicted
