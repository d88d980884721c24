"""Optuna's samplers and pruners, with their defaults. Optuna cannot suspend a trial."""

import math
import warnings

import optuna
from optuna.distributions import FloatDistribution, IntDistribution

from benchmarks.cost.problems import Point, Problem
from benchmarks.cost.rivals.rungs import FACTOR, first_rung
from benchmarks.cost.simulation import Verdict

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", module="optuna")


class OptunaTuner:
    """A study that is asked and told. By default, both TPE and the GP allow for the trials that are running.

    A trial that diverges is pruned at once, with the worst value, since Optuna learns nothing from a failure.
    """

    def __init__(
        self,
        problem: Problem,
        sampler: optuna.samplers.BaseSampler,
        pruner: optuna.pruners.BasePruner,
        seed: int,
    ) -> None:
        self._steps = problem.steps
        # Hyperband draws a trial's bracket from the study's name.
        self._study = optuna.create_study(study_name=f"seed-{seed}", sampler=sampler, pruner=pruner)
        self._running: dict[int, optuna.Trial] = {}
        self._space: dict[str, optuna.distributions.BaseDistribution] = {}
        for name, levels in problem.space.items():
            if levels:
                self._space[name] = IntDistribution(0, levels - 1)
            else:
                self._space[name] = FloatDistribution(0, 1)

    def suggest(self, new_trial: int, now: float) -> Point:
        self._running[new_trial] = self._study.ask(self._space)
        return self._running[new_trial].params

    def report(self, trial: int, step: int, value: float, now: float) -> Verdict:
        ticket = self._running[trial]
        has_diverged = not math.isfinite(value)
        if has_diverged:
            value = math.inf
        ticket.report(value, step)
        if step == self._steps and not has_diverged:
            self._study.tell(ticket, value)
        elif has_diverged or ticket.should_prune():
            self._study.tell(ticket, state=optuna.trial.TrialState.PRUNED)
        else:
            return "continue"
        del self._running[trial]
        return "stop"


def _hyperband(problem: Problem) -> optuna.pruners.HyperbandPruner:
    return optuna.pruners.HyperbandPruner(first_rung(problem.steps), problem.steps, FACTOR)


def random_with_halving(problem: Problem, workers: int, seed: int) -> OptunaTuner:
    pruner = optuna.pruners.SuccessiveHalvingPruner(first_rung(problem.steps), FACTOR)
    return OptunaTuner(problem, optuna.samplers.RandomSampler(seed=seed), pruner, seed)


def tpe_with_hyperband(problem: Problem, workers: int, seed: int) -> OptunaTuner:
    return OptunaTuner(problem, optuna.samplers.TPESampler(seed=seed), _hyperband(problem), seed)


def gp_with_hyperband(problem: Problem, workers: int, seed: int) -> OptunaTuner:
    return OptunaTuner(problem, optuna.samplers.GPSampler(seed=seed), _hyperband(problem), seed)
