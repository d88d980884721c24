"""nasq's early stopping policy as a tuner. This module plays the part of the ledger and the workers."""

import math
from dataclasses import replace

from benchmarks.cost.job import job_for
from benchmarks.cost.problems import Point, Problem
from benchmarks.cost.simulation import START_COST, Verdict
from nasq.policies.stopping.facts import SearchFacts, UnfinishedTrial
from nasq.policies.stopping.policy import StoppingPolicy
from nasq.policies.stopping.rungs import is_due, steps_to_keep
from nasq.samplers.base import Curve, History
from nasq.spec.values import Params


class NasqTuner:
    """As in a fleet, the policy decides when a trial reaches a rung, and a slot takes what it last chose."""

    def __init__(
        self, problem: Problem, workers: int, seed: int, can_resume: bool = True, knows_length: bool = True
    ) -> None:
        self._policy = StoppingPolicy(job_for(problem, workers, seed, early_stopping=True))
        self._history = History()
        self._last_step, self._can_resume = problem.steps, can_resume
        self._facts = SearchFacts(parallel=workers, proposals_left=10**6, restart_seconds=START_COST)
        if knows_length:
            self._facts = replace(self._facts, max_step=problem.steps)
        self._unfinished: dict[int, UnfinishedTrial] = {}
        self._counted_until: dict[int, float] = {}
        self._next: list[int | Params] = []

    def suggest(self, new_trial: int, now: float) -> Point | int | None:
        if not self._next:
            self._decide()
        if not self._next:
            return None
        chosen = self._next.pop(0)
        if isinstance(chosen, int):
            trial = self._unfinished[chosen]
            curve = trial.curve._replace(starts=trial.curve.starts + 1)
            trial = replace(trial, state="running", curve=curve)
        else:
            self._history.start(new_trial, chosen)
            trial = UnfinishedTrial(
                id=new_trial, first_trial=new_trial, state="running", can_resume=self._can_resume
            )
        self._unfinished[trial.id], self._counted_until[trial.id] = trial, now
        return chosen

    def report(self, trial: int, step: int, value: float, now: float) -> Verdict:
        before = self._unfinished[trial]
        values = {**dict(before.curve.points), step: value}
        points = [(each, values[each]) for each in steps_to_keep(list(values))]
        curve = Curve(points, before.curve.seconds + now - self._counted_until[trial], before.curve.starts)
        self._unfinished[trial] = replace(before, curve=curve, metrics={"loss": value})
        self._counted_until[trial] = now
        if step == self._last_step:
            self._end(trial, "succeeded", value)
        elif is_due(step, before.judged_step):
            self._decide()
        if trial not in self._unfinished:
            return "stop"
        if self._unfinished[trial].state == "suspended":
            return "suspend"
        return "continue"

    def _decide(self) -> None:
        trials = self._unfinished
        room = self._facts.parallel - sum(each.state == "running" for each in trials.values())
        decisions = self._policy.decide(
            self._history, replace(self._facts, unfinished=list(trials.values()), room=room)
        )
        self._facts = replace(self._facts, fit=decisions.fit or self._facts.fit)
        self._next = list(decisions.next)
        for trial, step in decisions.judged.items():
            trials[trial] = replace(trials[trial], judged_step=step)
        for trial in decisions.suspend:
            trials[trial] = replace(trials[trial], state="suspended")
        for trial in decisions.stop:
            outlook = decisions.outlooks.get(trial)
            self._end(trial, "stopped", outlook.value if outlook else math.nan)

    def _end(self, trial: int, state: str, value: float) -> None:
        if math.isnan(value) and state == "succeeded":
            state = "infeasible"
        self._history.end(trial, state, {"loss": value}, curve=self._unfinished.pop(trial).curve)
