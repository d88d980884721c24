"""Syne Tune's schedulers, with their defaults, called as its own `Tuner` calls them.

MOBSTER is in release 0.13, and later releases have dropped it. ASHA-CQR is taken from release 0.16.
"""

import math
from collections.abc import Callable
from datetime import datetime
from typing import Any

import numpy as np
from syne_tune.backend.trial_status import Trial
from syne_tune.config_space import randint, uniform
from syne_tune.optimizer import baselines
from syne_tune.optimizer.scheduler import SchedulerDecision

from benchmarks.cost.problems import Point, Problem
from benchmarks.cost.rivals.rungs import FACTOR, first_rung
from benchmarks.cost.simulation import Verdict


class SyneTuner:
    """A scheduler, and the call that asks it for a new trial's suggestion, which differs between releases.

    Its models take only finite values, so a trial that has diverged reports the worst value so far.
    """

    def __init__(self, problem: Problem, scheduler: Any, ask: Callable[[int], Any]) -> None:
        self._space, self._scheduler, self._ask = problem.space, scheduler, ask
        self._trials: dict[int, Trial] = {}
        self._worst = -math.inf

    def suggest(self, new_trial: int, now: float) -> Point | int | None:
        suggestion = self._ask(new_trial)
        if suggestion is None:
            return None
        if not suggestion.spawn_new_trial_id:
            return int(suggestion.checkpoint_trial_id)
        self._trials[new_trial] = Trial(new_trial, suggestion.config, datetime.now())
        self._scheduler.on_trial_add(self._trials[new_trial])
        return {name: suggestion.config[name] for name in self._space}

    def report(self, trial: int, step: int, value: float, now: float) -> Verdict:
        ticket = self._trials[trial]
        if math.isfinite(value):
            self._worst = max(self._worst, value)
        elif math.isfinite(self._worst):
            value = self._worst
        else:
            self._scheduler.on_trial_error(ticket)
            return "stop"
        decision = self._scheduler.on_trial_result(ticket, {"loss": value, "step": step})
        if decision == SchedulerDecision.CONTINUE:
            return "continue"
        self._scheduler.on_trial_remove(ticket)
        if decision == SchedulerDecision.PAUSE:
            return "suspend"
        return "stop"


def _settings(problem: Problem, seed: int) -> dict[str, Any]:
    np.random.seed(seed)  # parts of the library draw from NumPy's global generator
    space = {}
    for name, levels in problem.space.items():
        if levels:
            space[name] = randint(0, levels - 1)
        else:
            space[name] = uniform(0, 1)
    return {
        "config_space": space,
        "metric": "loss",
        "max_t": problem.steps,
        "grace_period": first_rung(problem.steps),
        "reduction_factor": FACTOR,
        "random_seed": seed,
    }


def mobster(problem: Problem, workers: int, seed: int) -> SyneTuner:
    scheduler = baselines.MOBSTER(resource_attr="step", type="promotion", **_settings(problem, seed))
    return SyneTuner(problem, scheduler, scheduler.suggest)


def asha_cqr(problem: Problem, workers: int, seed: int) -> SyneTuner:
    scheduler = baselines.ASHACQR(time_attr="step", **_settings(problem, seed))
    return SyneTuner(problem, scheduler, lambda new_trial: scheduler.suggest())
