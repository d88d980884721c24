"""Judge whether a job's cheap score predicts its full one, from a pilot's results. Does no I/O."""

import math
import statistics
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Literal, NamedTuple

Verdict = Literal["go_ahead", "train_longer", "noise", "uncertain", "equal_scores", "too_few"]

GOOD_TAU = 0.6
"""At this tau, the cheap score orders four of five pairs of architectures rightly."""
MIN_ARCHITECTURES = 6

_LOWEST_GOOD_BOUND = 0.15
_HOPEFUL_TAU = 0.4
_MIN_DISTINCT = 5
_Z_90 = 1.645
_NOISY = 0.7
"""At this ratio of noise to spread, noise makes up half of the variance between architectures."""
_MIN_REPEATS = 3
_FEWEST_STEPS_TO_STOP = 8
_COST_OF_A_FIRST_LOOK = 1 / 30
"""About the least that early stopping spends on an architecture, as a share of a full training."""


class Tau(NamedTuple):
    """Kendall's tau-b, and its 90% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def is_good(self) -> bool:
        return self.value >= GOOD_TAU and self.low >= _LOWEST_GOOD_BOUND


class Noise(NamedTuple):
    """The standard deviations of a stage's values."""

    between_seeds: float
    between_architectures: float

    @property
    def ratio(self) -> float:
        if not self.between_seeds:
            return 0
        if self.between_architectures:
            return self.between_seeds / self.between_architectures
        return math.inf


def kendall(pairs: Sequence[tuple[float, float]]) -> Tau | None:
    """Return the rank correlation of pairs of scores, or None if there are too few, or too many are equal.

    The interval is a score interval, like Wilson's with its continuity correction. It takes tau's variance
    to be that of unrelated scores times 1 - tau**2. Equal scores count once in its sample size.
    """
    distinct = min((len(set(side)) for side in zip(*pairs, strict=True)), default=0)
    if len(pairs) < MIN_ARCHITECTURES or distinct < _MIN_DISTINCT:
        return None
    signs = [
        [(a > b) - (a < b) for a, b in zip(one, other, strict=True)] for one, other in combinations(pairs, 2)
    ]
    untied = [sum(map(abs, side)) for side in zip(*signs, strict=True)]
    tau = round(sum(a * b for a, b in signs) / math.sqrt(math.prod(untied)), 12)
    width = _Z_90**2 * 2 * (2 * distinct + 5) / (9 * distinct * (distinct - 1))

    def bound(side: int) -> float:
        edge = min(max(tau + side / math.comb(distinct, 2), -1), 1)
        return round((edge + side * math.sqrt(width * (1 + width - edge**2))) / (1 + width), 12)

    return Tau(tau, bound(-1), bound(1))


def kendall_by_step(results: Sequence[tuple[Mapping[float, float], float]]) -> dict[float, Tau]:
    """Return tau at each step that 70% of the curves have. A result is a curve and its full score."""
    steps = sorted({step for curve, _ in results for step in curve})
    taus = {}
    for step in steps:
        pairs = [(curve[step], full) for curve, full in results if math.isfinite(curve.get(step, math.nan))]
        if len(pairs) >= 0.7 * len(results):
            tau = kendall(pairs)
            if tau:
                taus[step] = tau
    return taus


def noise(repeats: Sequence[float], architectures: Sequence[float]) -> Noise | None:
    """Compare one architecture's values under several seeds with those of different architectures.

    The latter spread comes from the quartiles, since a few dead networks would make any noise look small.
    """
    if len(repeats) < _MIN_REPEATS or len(architectures) < MIN_ARCHITECTURES:
        return None
    low, _, high = statistics.quantiles(architectures, n=4)
    return Noise(statistics.stdev(repeats), (high - low) / 1.349)


def verdict(count: int, tau: Tau | None, noises: Sequence[Noise | None]) -> Verdict:
    """Decide what to advise, given how many architectures have both scores, and each stage's noise."""
    if tau is None:
        if count < MIN_ARCHITECTURES:
            return "too_few"
        return "equal_scores"
    ratio = max((each.ratio for each in noises if each), default=0)
    if tau.is_good and (ratio < 1 or tau.low >= GOOD_TAU):
        return "go_ahead"
    if ratio >= _NOISY:
        return "noise"
    if tau.value >= _HOPEFUL_TAU:
        return "uncertain"
    return "train_longer"


def prefers_one_stage(judged: Verdict, cost_share: float, train_steps: int) -> bool:
    """Return whether full trainings with early stopping are likely to cost less than the job's two stages.

    A search trial costs `cost_share` of a train trial, which reports its metric at `train_steps` steps.
    """
    if train_steps < _FEWEST_STEPS_TO_STOP:
        return False
    if judged == "go_ahead":
        return cost_share > _COST_OF_A_FIRST_LOOK
    return judged in ("uncertain", "train_longer")
