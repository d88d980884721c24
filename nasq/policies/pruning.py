"""Early stopping by asynchronous successive halving (ASHA).

Trials are compared at certain training steps, called rungs, and the worse ones are stopped (pruned).
"""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple

from nasq.spec.job import NasJobSpec
from nasq.spec.objective import MetricSpec
from nasq.spec.stage_settings import EarlyStopping

_LAST_STEP = 2**53


class RungScore(NamedTuple):
    """A trial's score at a rung, which is a step at which early stopping compares trials.

    It is taken at the first reported step at or past the rung. Lower is better, and NaN counts as infinity.
    """

    rung: int
    step: float
    score: float
    other_scores: tuple[float, ...] = ()
    """The latest score of each further objective by then. NaN if the trial has not reported it."""


class RungReport(NamedTuple):
    """What the ledger stores for early stopping from a trial's newly reported metric values."""

    rungs: list[RungScore]
    """The score at each rung that the new values reach, the lowest rung first."""
    step: float
    """The highest step among the new values."""
    unconfirmed: bool
    """Whether the trial may yet turn out to break a constraint."""


class RungPeers(NamedTuple):
    """Statistics of the trials that reached a rung (early-stopping step) before the trial being judged."""

    total: int
    better: int
    """How many of them have a better score."""
    unconfirmed: Sequence[float] = ()
    """The scores of those among them that may yet break a constraint."""
    furthest_step: float = 0
    """The highest step that any trial of the job has reported."""
    already_there: bool = False
    """Whether an earlier attempt of the trial itself has reached this rung."""
    scores: Sequence[Sequence[float]] = ()
    """With several objectives, all the scores of the newest of them that are not unconfirmed."""


def rung_of(step: float, rule: EarlyStopping) -> int | None:
    """Return the highest rung (a step at which early stopping compares trials) up to `step`, or None."""
    if not rule.first_step <= step < _LAST_STEP:
        return None
    rung = rule.first_step
    while rung * rule.factor <= step:
        rung *= rule.factor
    return rung


def rung_scores(curve: Mapping[float, float], rule: EarlyStopping, metric: MetricSpec) -> list[RungScore]:
    """Return a trial's score at each rung (early-stopping step) that the steps of `curve` reach.

    `curve` maps steps to values of the job's metric, and may be only a part of the learning curve.
    """
    found: dict[int, RungScore] = {}
    for step, value in sorted(curve.items()):
        if rung := rung_of(step, rule):
            found.setdefault(rung, RungScore(rung, step, _score(metric, value)))
    return list(found.values())


def _score(objective: MetricSpec, value: float | None) -> float:
    return math.nan if value is None else objective.score(value) if math.isfinite(value) else math.inf


def _standing(reached: RungScore, peers: RungPeers) -> tuple[int, int]:
    """Return how many trials rank better than the one that has `reached` a rung, and how many there are.

    Several objectives are compared by non-dominated rank, on those that this trial has reported. A peer that
    had not reported one of them counts as the worst in it.
    """
    known = [index for index, score in enumerate(reached.other_scores, 1) if not math.isnan(score)]
    if not known:
        better = peers.better - sum(score < reached.score for score in peers.unconfirmed)
        return better, 1 + peers.total - len(peers.unconfirmed)
    from nasq._util.pareto import fronts  # NumPy is slow to import

    points = [
        [math.inf if math.isnan(scores[index]) else scores[index] for index in (0, *known)]
        for scores in [(reached.score, *reached.other_scores), *peers.scores]
    ]
    return sum(map(len, takewhile(lambda front: 0 not in front, fronts(points)))), len(points)


def reason_to_prune(reached: RungScore, step: float, peers: RungPeers, factor: int) -> str | None:
    """Return why a trial must stop early, or None if it may go on.

    `reached` is its score at a rung (a step at which trials are compared), and `step` is where it is now.
    `peers` describes the trials that reached that rung earlier. The best `1 / factor` of the trials go on.
    """
    if (
        peers.already_there or step >= peers.furthest_step
    ):  # it may be at its end, where stopping saves nothing
        return None
    better, count = _standing(reached, peers)
    places = math.ceil(count / factor)
    if count < factor or better < places:
        return None
    return (
        f"stopped early: at step {reached.step} it ranked {better + 1} of {count}, "
        f"and only the best {places} could go on"
    )


class Pruner:
    """Decides whether to stop one attempt of a search trial early, once at each rung (comparison step)."""

    def __init__(self, spec: NasJobSpec, rule: EarlyStopping) -> None:
        self.reason: str | None = None
        """Why the trial must stop, once it has been pruned."""
        self._spec, self._rule = spec, rule
        self._rung: int | None = None
        self._judged: set[int] = set()

    def reaches_new_rung(self, step: float | None) -> bool:
        """Whether `step` has reached a different rung (early-stopping step) than at the previous call."""
        before, self._rung = self._rung, rung_of(step or 0, self._rule)
        return self._rung != before

    def next_rung(self, step: float | None) -> int:
        """Return the first step after `step` at which trials are compared."""
        rung = rung_of(step or 0, self._rule)
        return rung * self._rule.factor if rung else self._rule.first_step

    def report(
        self, points: Mapping[tuple[float, str], float], latest: Mapping[str, float]
    ) -> RungReport | None:
        """Return the scores at rungs (early-stopping steps) among new values, or None if there are none.

        `points` holds the new values by step and metric name. `latest` holds each metric's last value, which
        is checked against the job's constraints, and stands for an objective that a rung's step lacks.
        """
        metric, limits = self._spec.metric, self._spec.constraints
        curve = {step: value for (step, name), value in points.items() if name == metric.name}
        if not (rungs := rung_scores(curve, self._rule, metric)):
            return None
        for index, each in enumerate(rungs):
            others = (
                _score(o, points.get((each.step, o.name), latest.get(o.name))) for o in self._spec.objectives
            )
            rungs[index] = each._replace(other_scores=tuple(others))
        unconfirmed = any(limit.violation(latest.get(limit.metric, math.nan)) for limit in limits)
        return RungReport(rungs, max(curve), unconfirmed)

    def judge(self, report: RungReport, peers_at: Callable[[RungScore], RungPeers]) -> None:
        """Set `reason` if the trial ranks too low to go on at the highest new rung in `report`.

        A rung is a step at which early stopping compares trials. `peers_at` looks up the trials that reached
        one earlier. Call this before the report is stored in the ledger.
        """
        if not self.reason and (new := [each for each in report.rungs if each.rung not in self._judged]):
            self.reason = reason_to_prune(new[-1], report.step, peers_at(new[-1]), self._rule.factor)
            self._judged.update(each.rung for each in new)
