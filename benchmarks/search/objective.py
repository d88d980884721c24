"""nasq without a declared space, on the same Optuna objective that the rivals get."""

from typing import Any

from benchmarks.search.problems import Measured, Problem
from benchmarks.search.replay import IN_FLIGHT, Nasq, job_for
from benchmarks.search.rival import suggested
from nasq import Trial
from nasq.runtime.optuna_trial import OptunaTrial
from nasq.runtime.suggestions import SUGGESTED, place_of, without_markers
from nasq.spec.values import Params, trial_seed

THROUGH_OBJECTIVE = "bayes through an objective"


class NasqThroughObjective(Nasq):
    """As in a fleet, the sampler hears what a trial has asked for only with that trial's result."""

    def __init__(self, problem: Problem, seed: int) -> None:
        job = {"protocol": "optuna", "function": "any:objective"}
        search = {"max_trial_count": 1, "max_parallel_trial_count": IN_FLIGHT, "job": job}
        super().__init__(problem, "bayes", seed, space={}, search=search)
        self._space = job_for(problem, "random", seed).space
        self._asked: dict[int, dict[str, Any]] = {}

    def ask(self) -> tuple[Params, Any]:
        proposal, ticket = super().ask()
        trial = Trial(without_markers(proposal), seed=trial_seed(self.spec.seed, proposal))
        self._asked[ticket] = asked = {}
        trial._write = lambda line: asked.update(line[SUGGESTED])
        return suggested(
            OptunaTrial(trial, ticket, place=place_of(proposal, self.spec.seed)), self._space, ""
        ), ticket

    def tell(self, ticket: Any, measured: Measured | None) -> None:
        super().tell(ticket, measured)
        self._unheard[-1] += (self._asked.pop(ticket),)
