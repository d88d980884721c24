"""Put a metric's values on a scale that suits a Gaussian process, whatever their unit and their outliers."""

import numpy as np
from scipy.special import ndtri

from nasq.samplers.encoding.genome import Array

_LOW_QUANTILE, _HIGH_QUANTILE = 0.1, 0.75
"""Values below the first are all taken as equally far from the best. Gaps that are smaller than that of the
second count for little."""
_CEILINGS = (0, 1, 100)
"""A loss ends at 0, a share at 1 and a percentage at 100. Predictions keep to those that the values do."""


class Scale:
    """Turns values, of which the highest is the best, into targets.

    A target is the mean of two scores. The normal quantile of the value's rank makes outliers harmless. The
    logarithm of its gap to the best value keeps a clear lead larger than a narrow one.
    """

    def __init__(self, values: Array) -> None:
        self._values, indexes, counts = np.unique(values, return_inverse=True, return_counts=True)
        self._targets = ndtri((np.cumsum(counts) - counts / 2) / len(values))
        finite = values[np.isfinite(values)]
        if len(finite) > 3 and np.ptp(finite):
            low, high = np.quantile(finite, [_LOW_QUANTILE, _HIGH_QUANTILE])
            least_gap = finite.max() - high or np.ptp(finite) / 10
            logs = -np.log(finite.max() - self._values.clip(min=low) + least_gap)
            logs = (logs - logs[indexes].mean()) / (logs[indexes].std() or 1)
            self._targets = (logs + self._targets) / 2
        self.targets = self._targets[indexes]

    def values_at(self, targets: Array) -> Array:
        """Return the values of targets. Above the best value, they go on as in the upper quarter."""
        is_finite = np.isfinite(self._values)
        values, known = self._values[is_finite], self._targets[is_finite]
        if not len(values):
            return np.full(targets.shape, np.nan)
        upper = (len(values) - 1) * 3 // 4
        slope = (values[-1] - values[upper]) / (known[-1] - known[upper] or 1)
        ceiling = min((limit for limit in _CEILINGS if values[-1] <= limit), default=np.inf)
        result: Array = np.interp(targets, known, values) + slope * (targets - known[-1]).clip(min=0)
        return result.clip(max=ceiling)
