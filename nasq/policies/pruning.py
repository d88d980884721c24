"""Early stopping by asynchronous successive halving (ASHA).

Trials are compared at certain training steps, called rungs, and the worse ones are stopped (pruned).
"""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import NamedTuple

from nasq.policies.result import Reports
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import MetricSpec, Points
from nasq.spec.stage_settings import EarlyStopping

_LAST_STEP = 2**53


class RungScore(NamedTuple):
    """A trial's score at a rung.

    It is that of the trial's result at the first reported step at or past the rung. Lower is better, and NaN
    counts as infinity.
    """

    rung: int
    step: float
    score: float
    other_scores: tuple[float, ...] = ()
    """The score of each further objective in that result. NaN if it has none."""


class RungReport(NamedTuple):
    """What the ledger stores for early stopping from a trial's newly reported metric values."""

    rungs: list[RungScore]
    """The scores that the ledger may lack, the lowest rung first."""
    step: float
    """The step that the trial has reached."""
    unconfirmed: bool
    """Whether the trial may yet turn out to break a constraint."""
    repeats_steps: bool = False
    """Whether the trial reports a step several times, so that its current step's value is provisional."""


class RungPeers(NamedTuple):
    """Statistics of the trials that reached a rung before the trial being judged."""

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
    repeats_steps: bool = False
    """Whether any trial of the job has reported a step several times."""


def rung_of(step: float, rule: EarlyStopping) -> int | None:
    """Return the highest rung up to `step`, or None."""
    if not rule.first_step <= step < _LAST_STEP:
        return None
    rung = rule.first_step
    while rung * rule.factor <= step:
        rung *= rule.factor
    return rung


def _score(objective: MetricSpec, value: float | None) -> float:
    if value is None:
        return math.nan
    if math.isfinite(value):
        return objective.score(value)
    return math.inf


def _standing(reached: RungScore, peers: RungPeers) -> tuple[int, int]:
    """Return how many trials rank better than the one that has `reached` a rung, and how many there are.

    Several objectives are compared by non-dominated rank. A peer that had not reported one of them counts as
    the worst in it.
    """
    if not reached.other_scores:
        better = peers.better - sum(score < reached.score for score in peers.unconfirmed)
        return better, 1 + peers.total - len(peers.unconfirmed)
    from nasq._util.pareto import fronts  # NumPy is slow to import

    own = (reached.score, *reached.other_scores)
    points = [list(map(_worst_if_missing, scores)) for scores in [own, *peers.scores]]
    better_fronts = takewhile(lambda front: 0 not in front, fronts(points))  # its own point is number 0
    return sum(map(len, better_fronts)), len(points)


def _worst_if_missing(score: float) -> float:
    return math.inf if math.isnan(score) else score


def reason_to_prune(reached: RungScore, step: float, peers: RungPeers, factor: int) -> str | None:
    """Return why a trial must stop early, or None if it may go on.

    `reached` is its score at a rung, and `step` is where it is now. `peers` describes the trials that
    reached that rung earlier. The best `1 / factor` of the trials go on.
    """
    may_be_at_its_end = step >= peers.furthest_step
    may_be_on_the_front = any(map(math.isnan, reached.other_scores))
    if peers.already_there or may_be_at_its_end or may_be_on_the_front:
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
    """Decides whether to stop one attempt of a search trial early, once at each rung."""

    def __init__(self, spec: NasJobSpec, rule: EarlyStopping) -> None:
        self.reason: str | None = None
        """Why the trial must stop, once it has been pruned."""
        self._spec, self._rule = spec, rule
        self._rung: int | None = None
        self._open: dict[int, float] = {}  # the step of each rung whose last score the ledger may lack
        self._closed: set[int] = set()
        self._judged: set[int] = set()

    def reaches_new_rung(self, step: float | None) -> bool:
        """Whether `step` has reached a different rung than at the previous call."""
        before, self._rung = self._rung, rung_of(step or 0, self._rule)
        return self._rung != before

    def next_rung(self, step: float | None) -> int:
        """Return the first step after `step` at which trials are compared."""
        rung = rung_of(step or 0, self._rule)
        if rung:
            return rung * self._rule.factor
        return self._rule.first_step

    def report(self, reports: Reports, new_points: Points) -> RungReport | None:
        """Return the trial's scores at the rungs that it has newly reached, or None if it has no steps."""
        metric = self._spec.metric
        for step in sorted(step for step, name in new_points if name == metric.name):
            rung = rung_of(step, self._rule)
            if rung and rung not in self._closed:
                self._open.setdefault(rung, step)
        if reports.step is None:
            return None
        rungs = []
        for rung, step in sorted(self._open.items()):
            if step not in reports.curve(metric.name):  # it has been dropped
                del self._open[rung]
                continue
            metrics = reports.result_at(step).metrics
            score, *others = (_score(each, metrics.get(each.name)) for each in self._spec.all_objectives)
            if not math.isnan(score):
                rungs.append(RungScore(rung, step, score, tuple(others)))
        now = reports.result().metrics
        unconfirmed = any(each.violation(now.get(each.metric, math.nan)) for each in self._spec.constraints)
        return RungReport(rungs, reports.step, unconfirmed, reports.repeats_steps)

    def judge(self, report: RungReport, peers_at: Callable[[RungScore], RungPeers]) -> RungReport:
        """Set `reason` if the trial ranks too low to go on at the highest new rung in `report`.

        `peers_at` looks up the trials that reached a rung earlier. Returns what the ledger must store, which
        leaves out a score that is provisional.
        """
        new = [each for each in report.rungs if each.rung not in self._judged]
        if self.reason or not new:
            return report
        reached, peers = new[-1], peers_at(new[-1])
        if reached.step == report.step and (report.repeats_steps or peers.repeats_steps):
            settled = [each for each in report.rungs if each.rung != reached.rung]
            return self.judge(report._replace(rungs=settled), peers_at)
        self.reason = reason_to_prune(reached, report.step, peers, self._rule.factor)
        self._judged.update(each.rung for each in new)
        return report

    def note_stored(self, report: RungReport) -> None:
        """Note that the ledger has a report. A score is sent again for as long as its step is the current."""
        for each in report.rungs:
            if each.step != report.step:
                self._open.pop(each.rung, None)
                self._closed.add(each.rung)
