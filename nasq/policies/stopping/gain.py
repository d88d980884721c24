"""How much a trial is expected to gain for what it costs."""

import numpy as np

from nasq.policies.stopping.curve_gp import LEVELS
from nasq.policies.stopping.model import Ends, Model, level_of
from nasq.samplers.bayes.improvement import log_expected_lead
from nasq.samplers.encoding.genome import Array

_LOOKS = np.array([1.5, 2.5, 5, 12])
"""A trial may be judged again when it has come this many times as far."""
_LEAST_BEGUN = 0.015
"""A new trial's looks are counted from this share of its steps."""
_OUTCOMES = np.linspace(4.5, -3, 16)
_CHANCES = np.exp(-(_OUTCOMES**2) / 2) / np.exp(-(_OUTCOMES**2) / 2).sum()
"""What a look may show, in standard deviations and the best first, and how likely each outcome is."""
_COST_EXPONENT = 0.5
"""A gain is divided by this power of the whole training's time. It is below 1, since the best
architectures are often slow ones."""
_SHARE_CHARGED = 0.7
"""A plan is charged this share of the training after its look, since a later look may end that too."""
_STD_FACTOR = 1.15
"""The model's standard deviations are widened by this, since its parameters are uncertain too."""


def log_gain_rates(model: Model, ends: Ends, to_beat: Array, must_start: Array) -> Array:
    """Return the logarithm of each trial's expected improvement on `to_beat`, for each unit of its cost.

    A trial need not be paid for in full: it is trained for a while, and finished only if it then looks good
    enough. Its rate is that of the best such plan. So doubt that a few steps would settle is a gain.
    """
    progress = ends.progress[:, None]
    looks = (np.maximum(progress, _LEAST_BEGUN) * _LOOKS).clip(max=1)
    levels = np.where(ends.progress > 0, level_of(ends.progress), LEVELS)
    shares = model.posterior.shares_revealed(levels, level_of(looks))[:, :, None]
    leads, stds = (ends.means - to_beat)[:, None, None], _STD_FACTOR * ends.stds[:, None, None]
    log_gains = log_expected_lead(leads + stds * np.sqrt(shares) * _OUTCOMES, stds * np.sqrt(1 - shares))
    highest = log_gains[:, :, 0].max(axis=1)
    gains = np.cumsum(np.exp(log_gains - highest[:, None, None]) * _CHANCES, axis=2)
    starting = (must_start * model.restart_seconds / ends.seconds)[:, None]
    after_look = _SHARE_CHARGED * (1 - looks)[:, :, None] * np.cumsum(_CHANCES)
    costs = (starting + looks - progress)[:, :, None] + after_look
    rates: Array = highest + np.log((gains / costs).max(axis=(1, 2))) - _COST_EXPONENT * np.log(ends.seconds)
    return rates
