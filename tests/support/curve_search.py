"""A search with the real stopping policy, in simulated time. Decisions must keep the ledger's rules."""

import heapq
import math
from dataclasses import replace

from nasq import NasJobSpec
from nasq.policies.stopping.facts import SearchFacts, UnfinishedTrial, most_suspended
from nasq.policies.stopping.policy import StoppingPolicy
from nasq.policies.stopping.rungs import steps_to_keep
from nasq.samplers.base import Curve, History
from nasq.spec.objective import violation
from nasq.spec.values import fingerprint

STEPS = 32
UNIT = {"type": "float", "low": 0, "high": 1}


def spec_of(parallel=4, **fields):
    search = {"max_trial_count": 10**6, "max_parallel_trial_count": parallel, "early_stopping": True}
    defaults = {"metric": {"name": "score", "goal": "maximize"}, "space": {"x": UNIT, "y": UNIT}, "seed": 0}
    return NasJobSpec.model_validate(defaults | fields | {"search": search | {"job": {"command": ["true"]}}})


def final_score(params):
    return 0.9 - (params["x"] - 0.7) ** 2 - (params["y"] - 0.4) ** 2 / 2


def rising(params, step):
    return {"score": final_score(params) - 0.3 / step}


class Search:
    """`train(params, step)` gives a step's metrics, `length` the last step, and `pace` a step's seconds."""

    def __init__(
        self,
        spec=None,
        train=rising,
        *,
        trials=40,
        length=lambda params: STEPS,
        pace=lambda params: 1,
        can_resume=True,
        forgets=False,
        **facts,
    ):
        self.spec = spec or spec_of()
        self._train, self._length, self._pace = train, length, pace
        self._can_resume, self._forgets = can_resume, forgets
        parallel = self.spec.search.max_parallel_trial_count
        self._facts = SearchFacts(**{"parallel": parallel, "max_step": STEPS, "restart_seconds": 0.3} | facts)
        self._policy, self.history, self._trials = StoppingPolicy(self.spec), History(), trials
        self._unfinished, self._running, self._next = {}, [], []
        self.now, self.params, self.steps, self.states, self.outlooks, self.decisions = 0, [], {}, {}, {}, []
        self._run()

    def ended(self, state):
        return [trial for trial, each in self.states.items() if each == state]

    def best(self, value=final_score):
        return max(value(self.params[trial]) for trial in self.ended("succeeded"))

    @property
    def suspensions(self):
        return [trial for each in self.decisions for trial in each.suspend]

    def _run(self):
        self._decide()
        self._fill()
        while self._running:
            self.now, trial = heapq.heappop(self._running)
            self._step(trial)
            self._fill()
        assert not self._unfinished, "the search stands still"

    def _room(self):
        return self._facts.parallel - sum(each.state == "running" for each in self._unfinished.values())

    def _fill(self):
        while self._next and self._room():
            trial = self._next.pop(0)
            if not isinstance(trial, int):
                assert fingerprint(trial) not in self.history.seen
                self.history.start(len(self.params), trial)
                self.params.append(trial)
                trial = len(self.params) - 1
                self._unfinished[trial] = UnfinishedTrial(
                    id=trial, first_trial=trial, state="running", can_resume=self._can_resume
                )
            self._change(trial, state="running")
            heapq.heappush(self._running, (self.now + self._pace(self.params[trial]), trial))
        assert len(self.params) <= self._trials

    def _change(self, trial, **changes):
        self._unfinished[trial] = replace(self._unfinished[trial], **changes)

    def _step(self, trial):
        params, step = self.params[trial], self.steps.get(trial, 0) + 1
        self.steps[trial], metrics = step, self._train(params, step)
        values = dict(self._unfinished[trial].curve.points) | {step: metrics[self.spec.metric.name]}
        points = [(each, values[each]) for each in steps_to_keep(list(values))]
        self._change(trial, curve=Curve(points, step * self._pace(params)), metrics=metrics)
        if violation(self.spec.constraints, metrics):
            self._end(trial, "infeasible", metrics)
        elif step == self._length(params):
            self._end(trial, "succeeded" if math.isfinite(values[step]) else "infeasible", metrics)
        if trial not in self._unfinished or self._unfinished[trial].is_due:
            self._decide()
        if trial in self._unfinished and self._unfinished[trial].state == "running":
            heapq.heappush(self._running, (self.now + self._pace(params), trial))

    def _decide(self):
        unfinished, left = list(self._unfinished.values()), self._trials - len(self.params)
        facts = replace(self._facts, unfinished=unfinished, room=self._room(), proposals_left=left)
        if facts.seconds_left:
            facts = replace(facts, seconds_left=facts.seconds_left - self.now)
        if self._forgets:
            self._policy = StoppingPolicy(self.spec)
        decisions = self._policy.decide(self.history, facts)
        self.decisions.append(decisions)
        self._facts = replace(self._facts, fit=decisions.fit or facts.fit)
        self._next = list(decisions.next)
        assert set(decisions.judged) == {each.id for each in unfinished if each.is_due}
        for trial, step in decisions.judged.items():
            self._change(trial, judged_step=step)
        for trial in decisions.suspend:
            assert trial in decisions.judged and self._can_resume
            self._change(trial, state="suspended")
        for trial in decisions.stop:
            assert trial in decisions.judged or self._unfinished[trial].state == "suspended"
            metrics = self._unfinished[trial].metrics | {self.spec.metric.name: math.nan}
            if trial in decisions.outlooks:
                self.outlooks[trial] = decisions.outlooks[trial]
                metrics[self.spec.metric.name] = self.outlooks[trial].value
            self._end(trial, "stopped", metrics)
        suspended = {each.id for each in self._unfinished.values() if each.state == "suspended"}
        assert len(suspended) <= most_suspended(facts.parallel)
        assert {each for each in self._next if isinstance(each, int)} <= suspended

    def _end(self, trial, state, metrics):
        self.states[trial] = state
        self.history.end(trial, state, metrics, curve=self._unfinished.pop(trial).curve)
