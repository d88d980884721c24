"""`bayes` with the successive halving of commit ac6fa4f. It runs only with that commit's nasq."""

import math
from collections import defaultdict

from benchmarks.cost.problems import Point, Problem
from benchmarks.cost.rivals.bayes import Bayes
from benchmarks.cost.rivals.rungs import FACTOR, first_rung
from benchmarks.cost.simulation import Verdict
from nasq.policies.pruning import Pruner, RungPeers, RungScore


class ReleasedHalving:
    """That commit's sampler and pruner. This class keeps the scores at rungs, as its `lib/rungs.lua` did.

    The job says `early_stopping: true`, whose first rung was step 1, or with `knows_length` it has the rungs
    of the other rivals.
    """

    def __init__(self, problem: Problem, workers: int, seed: int, knows_length: bool = False) -> None:
        rule: bool | dict[str, int] = True
        if knows_length:
            rule = {"first_step": first_rung(problem.steps), "factor": FACTOR}
        self._bayes = Bayes(problem, workers, seed, early_stopping=rule)
        self._steps = problem.steps
        self._pruners: dict[int, Pruner] = {}
        self._scores: dict[int, dict[int, float]] = defaultdict(dict)
        """By rung, each trial's first score there."""
        self._furthest_step = 0

    def suggest(self, new_trial: int, now: float) -> Point | None:
        spec = self._bayes.spec
        self._pruners[new_trial] = Pruner(spec, spec.search.early_stopping)
        return self._bayes.suggest(new_trial, now)

    def report(self, trial: int, step: int, value: float, now: float) -> Verdict:
        pruner = self._pruners[trial]
        report = pruner.report({(step, "loss"): value}, {"loss": value})
        if report is None:  # it is before the first rung
            return "continue"
        pruner.judge(report, self._peers)
        for reached in report.rungs:
            self._scores[reached.rung].setdefault(trial, reached.score)
        self._furthest_step = max(self._furthest_step, step)
        if pruner.reason:
            self._bayes.end(trial, "stopped", value)
            return "stop"
        if step == self._steps and not math.isfinite(value):
            for scores in self._scores.values():
                scores.pop(trial, None)
        return self._bayes.report(trial, step, value, now)

    def _peers(self, reached: RungScore) -> RungPeers:
        scores = self._scores[reached.rung].values()
        better = sum(score < reached.score for score in scores)
        return RungPeers(len(scores), better, furthest_step=self._furthest_step)
