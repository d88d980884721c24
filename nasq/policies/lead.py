"""Bound the lead of one finalist over another, from their trainings with several seeds.

A finalist was selected for its first training, which therefore tends to be lucky. So the bounds are centred
on the trainings with new seeds. The winner was selected among the finalists, so the lower bound also has
Bonferroni's correction for their number. `docs/winner.md` has the method's measured error rates.
"""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median, variance
from typing import NamedTuple

Scores = Mapping[int, float]
"""A finalist's score, for which lower is better, by replicate. Replicate 0 is its first training."""

_RISK = 0.05
"""The chance that the true lead is below the interval, and also that it is above."""
_MOST_BORROWED = 4
"""The weight, in degrees of freedom, that the finalists' typical variance has in each one's own."""
_UNUSUAL_VARIANCE = 4
"""A finalist with this many times the typical variance is taken to be noisier than the others."""
_SHARED_NOISE_P_VALUE = 0.01
_FEWEST_PAIRED_DEGREES = 3


class Lead(NamedTuple):
    """By how much one finalist's mean is better than another's, with bounds at 90%."""

    lead: float
    low: float
    high: float


class _Estimate(NamedTuple):
    mean: float
    stderr: float
    degrees: float


def lead_of(winner: Scores, other: Scores, finalists: Sequence[Scores]) -> Lead | None:
    """Return the lead of `winner` over `other`, or None unless both have been trained with a new seed.

    `finalists` are all that the winner was chosen from, with these two.
    """
    if len(winner) < 2 or len(other) < 2:
        return None
    from scipy.special import stdtrit  # SciPy is slow to import

    repeated = [scores for scores in finalists if len(scores) > 1]
    mean, stderr, degrees = _paired(winner, other, repeated) or _unpaired(winner, other, repeated)
    low = mean - float(stdtrit(degrees, 1 - _RISK / len(finalists))) * stderr
    high = mean + float(stdtrit(degrees, 1 - _RISK)) * stderr
    lead = fmean(other.values()) - fmean(winner.values())
    return Lead(lead, min(low, lead), max(high, lead))


def _new_seeds(*finalists: Scores) -> list[int]:
    """Return the replicates after the first that all these finalists have."""
    return sorted(set.intersection(*map(set, finalists)) - {0})


def _unpaired(winner: Scores, other: Scores, finalists: Sequence[Scores]) -> _Estimate:
    """Compare two means as Welch's t-test does.

    A variance from a few seeds is unreliable, so each is drawn towards the median of all finalists'.
    """
    typical = median(variance(scores.values()) for scores in finalists)
    degrees_of_rest = sum(len(scores) - 1 for scores in finalists) - (len(winner) - 1) - (len(other) - 1)
    means, squared_errors, degrees = [], [], []
    for scores in (winner, other):
        own, own_degrees = variance(scores.values()), len(scores) - 1
        borrowed = min(degrees_of_rest / 2, _MOST_BORROWED)
        if own > _UNUSUAL_VARIANCE * typical:
            borrowed = 0
        moderated = (own_degrees * own + borrowed * typical) / (own_degrees + borrowed)
        new = [scores[replicate] for replicate in _new_seeds(scores)]
        means.append(fmean(new))
        squared_errors.append(moderated / len(new))
        degrees.append(own_degrees + borrowed)
    total = sum(squared_errors)
    if not total:
        return _Estimate(means[1] - means[0], 0, sum(degrees))
    spread = sum((error / total) ** 2 / each for error, each in zip(squared_errors, degrees, strict=True))
    return _Estimate(means[1] - means[0], math.sqrt(total), 1 / spread)


def _paired(winner: Scores, other: Scores, finalists: Sequence[Scores]) -> _Estimate | None:
    """Compare seed by seed, if a seed moves all finalists alike, as one that splits the data does.

    Return None unless a two-way analysis of variance finds that it does.
    """
    import numpy as np
    from scipy.special import fdtrc

    seeds = _new_seeds(*finalists)
    degrees = (len(finalists) - 1) * (len(seeds) - 1)
    if degrees < _FEWEST_PAIRED_DEGREES:
        return None
    table = np.array([[scores[replicate] for replicate in seeds] for scores in finalists])
    centred = table - table.mean(axis=1, keepdims=True)
    of_seeds = centred.mean(axis=0)
    noise = float(np.sum((centred - of_seeds) ** 2)) / degrees
    shared = len(finalists) * float(of_seeds.var(ddof=1))
    if not noise or fdtrc(len(seeds) - 1, degrees, shared / noise) > _SHARED_NOISE_P_VALUE:
        return None
    leads = [other[replicate] - winner[replicate] for replicate in _new_seeds(winner, other)]
    return _Estimate(fmean(leads), math.sqrt(2 * noise / len(leads)), degrees)
