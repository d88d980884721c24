"""nasq's `bayes` with every trial at full length. It runs with today's nasq and with commit ac6fa4f's."""

import math
from typing import Any

from benchmarks.cost.job import job_for
from benchmarks.cost.problems import Point, Problem
from benchmarks.cost.simulation import Verdict
from nasq.policies.lookahead import lookahead
from nasq.samplers.base import History
from nasq.samplers.registry import sampler_for


class Bayes:
    """As in a fleet, a result's slot goes to the first of a batch that was ready before that result came."""

    def __init__(self, problem: Problem, workers: int, seed: int, **search: Any) -> None:
        self.spec = job_for(problem, workers, seed, **search)
        self._steps = problem.steps
        self._sampler = sampler_for(self.spec)
        self._history = History()
        self._unheard: list[tuple[int, str, dict[str, float]]] = []

    def suggest(self, new_trial: int, now: float) -> Point | None:
        while len(self._unheard) > 1:
            self._history.end(*self._unheard.pop(0))
        proposals = self._sampler.propose(self._history, max(lookahead(self.spec), 1))
        if not proposals:
            return None
        self._history.start(new_trial, proposals[0])
        return proposals[0]

    def report(self, trial: int, step: int, value: float, now: float) -> Verdict:
        if step == self._steps and math.isfinite(value):
            self.end(trial, "succeeded", value)
        elif step == self._steps:
            self.end(trial, "failed", value)
        return "continue"

    def end(self, trial: int, state: str, value: float) -> None:
        self._unheard.append((trial, state, {"loss": value}))
