"""Optuna's samplers, given the same space in its own define-by-run form, and the logarithms of any costs."""

import math
import warnings
from functools import partial
from random import Random
from typing import Any

import optuna

from benchmarks.search.problems import Measured, Problem
from benchmarks.search.replay import job_for
from nasq.spec.distributions import Choice, Float, Int
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.values import Params, fingerprint

_TRIES = 10
RIVALS = {
    "TPE": (optuna.samplers.TPESampler, True),
    "TPE without repeats": (optuna.samplers.TPESampler, False),
    "NSGA-II": (partial(optuna.samplers.NSGAIISampler, population_size=20), False),
    "GPSampler": (optuna.samplers.GPSampler, False),
}
"""Each one's class, and whether it may repeat an architecture."""

optuna.logging.set_verbosity(optuna.logging.ERROR)
warnings.filterwarnings("ignore", module="optuna")


class Rival:
    """With its defaults. If it may not repeat, a repeat is dropped at no cost and it is asked again.

    If it insists, one decision after another of its choice is drawn anew until the architecture is new.
    """

    def __init__(self, problem: Problem, name: str, seed: int) -> None:
        sampler, self._repeats = RIVALS[name]
        self._problem = problem
        self._tries = 1 if name == "GPSampler" else _TRIES  # it is slow, and would give the same answer
        self._space = job_for(problem, "random", seed).space
        directions = ["maximize", *["minimize"] * problem.costs]
        self._study = optuna.create_study(directions=directions, sampler=sampler(seed=seed))
        self._seen: set[str] = set()
        self._distributions: dict[str, Any] = {}
        self._rng = Random(seed)

    def ask(self) -> tuple[Params, Any]:
        tries = 0
        while True:
            trial = self._study.ask()
            params = suggested(trial, self._space, "")
            if self._repeats or fingerprint(params) not in self._seen:
                self._seen.add(fingerprint(params))
                return params, trial
            self._study.tell(trial, state=optuna.trial.TrialState.FAIL)  # which the models ignore
            if (tries := tries + 1) >= self._tries:
                self._study.enqueue_trial(self._nudged(trial))

    def tell(self, ticket: Any, measured: Measured | None) -> None:
        """A failure counts as the worst score, since Optuna learns nothing from a failed trial."""
        if measured and self._problem.max_size:
            ticket.set_constraint("size", measured.size - self._problem.max_size)
        self._study.tell(ticket, self._values(measured))

    def recall(self, params: Params, measured: Measured | None) -> None:
        """For spaces without groups, repeats or branches."""
        given = {}
        for name, node in self._space.root.items():
            given[f".{name}"] = node.values.index(params[name]) if _is_ordered(node) else params[name]
        if not self._distributions:
            probe = optuna.create_study().ask()
            suggested(probe, self._space, "")
            self._distributions = probe.distributions
        limit = self._problem.max_size
        self._study.add_trial(
            optuna.trial.create_trial(
                params=given,
                distributions=self._distributions,
                values=self._values(measured),
                constraints={"size": measured.size - limit} if measured and limit else None,
            )
        )

    def _values(self, measured: Measured | None) -> list[float]:
        if not measured:
            return [-math.inf, *[math.inf] * self._problem.costs]
        return [measured.score, *map(math.log, measured.costs)]

    def _nudged(self, trial: optuna.Trial) -> dict[str, Any]:
        name, values = self._rng.choice(sorted(trial.distributions.items()))
        kept = {other: value for other, value in trial.params.items() if other != name}
        is_label = isinstance(values, optuna.distributions.CategoricalDistribution)
        return kept | ({name: self._rng.choice(values.choices)} if is_label else {})


def _is_ordered(node: Node) -> bool:
    return isinstance(node, Choice) and all(isinstance(value, int) for value in node.values)


def suggested(trial: optuna.Trial, node: Node, path: str) -> Any:
    """Ask for an architecture of a space, as an Optuna objective would."""
    match node:
        case Space():
            return {name: suggested(trial, part, f"{path}.{name}") for name, part in node.root.items()}
        case Repeat():
            length = trial.suggest_int(path, node.min, node.max)
            return [suggested(trial, node.of, f"{path}.{index}") for index in range(length)]
        case Branch():
            kind = trial.suggest_categorical(path, list(node.options))
            return {"kind": kind, **suggested(trial, node.options[kind], f"{path}.{kind}")}
        case Choice() if _is_ordered(node):  # so that it knows their order
            return node.values[trial.suggest_int(path, 0, len(node.values) - 1)]
        case Choice():
            return trial.suggest_categorical(path, node.values)
        case Int():
            return trial.suggest_int(path, node.low, node.high, log=node.log)
        case Float():
            return trial.suggest_float(path, node.low, node.high, log=node.log)
    raise TypeError(node)
