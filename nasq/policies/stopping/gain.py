"""How much a trial is expected to gain for what it costs."""

import numpy as np

from nasq.policies.stopping.curve_gp import LEVELS
from nasq.policies.stopping.model import Ends, Model, level_of
from nasq.samplers.bayes.improvement import log_expected_lead
from nasq.samplers.encoding.genome import Array

_LOOKS = np.array([1.5, 2.5, 5, 12])
"""A trial may be judged again when it has come this many times as far."""
_FIRST_LOOK = 0.015
_OUTCOMES = np.linspace(4.5, -3, 16)
_CHANCES = np.exp(-(_OUTCOMES**2) / 2) / np.exp(-(_OUTCOMES**2) / 2).sum()
_COST_EXPONENT = 0.5
_REST = 1.0
_DOUBT = 1.0


def log_gain_rates(model: Model, ends: Ends, to_beat: Array, must_start: Array) -> Array:
    """Return the logarithm of each trial's expected improvement on `to_beat`, for each unit of its cost.

    A trial need not be paid for in full: it is trained for a while, and finished only if it then looks good
    enough. Its rate is that of the best such plan. So doubt that a few steps would settle is a gain.
    """
    progress = ends.progress[:, None]
    looks = (np.maximum(progress, _FIRST_LOOK) * _LOOKS).clip(max=1)
    levels = np.where(ends.progress > 0, level_of(ends.progress), LEVELS)
    shares = model.posterior.shares_revealed(levels, level_of(looks))[:, :, None]
    leads, stds = (ends.means - to_beat)[:, None, None], _DOUBT * ends.stds[:, None, None]
    log_gains = log_expected_lead(leads + stds * np.sqrt(shares) * _OUTCOMES, stds * np.sqrt(1 - shares))
    highest = log_gains[:, :, 0].max(axis=1)
    gains = np.cumsum(np.exp(log_gains - highest[:, None, None]) * _CHANCES, axis=2)
    starting = (must_start * model.restart_seconds / ends.seconds)[:, None]
    costs = (starting + looks - progress)[:, :, None] + _REST * (1 - looks)[:, :, None] * np.cumsum(_CHANCES)
    rates: Array = highest + np.log((gains / costs).max(axis=(1, 2))) - _COST_EXPONENT * np.log(ends.seconds)
    return rates
