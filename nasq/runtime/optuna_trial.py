"""Run an Optuna objective in a nasq trial. Optuna itself is needed only if the objective imports it."""

from __future__ import annotations

import json
import math
import os
import sys
import time
from collections.abc import Callable, Sequence
from copy import deepcopy
from datetime import datetime
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from nasq.runtime import suggestions
from nasq.runtime.suggestions import SHOULD_PRUNE, SUGGESTED
from nasq.runtime.trial import ATTRIBUTES, PRUNE, Trial
from nasq.runtime.values import as_json, as_number, as_step

_ANSWER_SECONDS = 10
"""How long `should_prune` waits for the worker, which may itself be waiting for Redis."""
_ANOTHER_ARCHITECTURE = "so it would not train the architecture that was scored; submit a new job"


def call_objective(objective: Callable[[Any], Any], trial: Trial) -> None:
    """Call an Optuna objective, and record what it returns, or that it has raised `TrialPruned`."""
    optuna_trial = OptunaTrial(trial, **json.loads(os.environ["NASQ_OPTUNA"]))
    if "optuna" in sys.modules:  # for the `isinstance` checks of Optuna's integrations
        sys.modules["optuna"].Trial.register(OptunaTrial)
    try:
        result = objective(optuna_trial)
    except Exception as error:
        if not any(kind.__name__ == "TrialPruned" for kind in type(error).__mro__):
            raise
        trial._write({PRUNE: f"stopped early: {str(error) or 'the objective raised TrialPruned'}"[:500]})
        return
    if optuna_trial._steps_when_told == len(optuna_trial._steps):
        trial._write({PRUNE: "stopped early: the objective returned when should_prune told it to stop"})
        return
    unused = [name for name in optuna_trial._enqueued if name not in optuna_trial.params]
    if unused:
        print(f"nasq: the objective has not asked for the enqueued {', '.join(unused)}", file=sys.stderr)
    unasked = [name for name in optuna_trial._fixed if name not in optuna_trial.params]
    if unasked and optuna_trial._must_ask:
        raise ValueError(f"the objective has not asked for {', '.join(unasked)}, {_ANOTHER_ARCHITECTURE}")
    if isinstance(result, dict):
        trial._report_final(result)
    elif result is not None:
        trial._report_final(_by_objective(result, trial))
    for name, excess in optuna_trial.constraints.items():
        if excess > 0:
            trial.reject(f"the constraint {name} is {excess:g}, above 0")


def _by_objective(result: Any, trial: Trial) -> dict[str, Any]:
    """Name the values that an objective has returned: the job's metric, and then its `objectives`."""
    if trial.stage == "measure":
        raise TypeError(f"a measure function must return a dict, such as {{'latency_ms': {result!r:.40}}}")
    is_several = isinstance(result, (list, tuple)) or getattr(result, "ndim", 0) > 0
    values = list(result) if is_several else [result]
    names = list(trial._objectives)
    if len(values) > len(names):
        raise TypeError(
            f"the objective returned {len(values)} values, and the job names only {', '.join(names)}; "
            "list the others under `objectives`"
        )
    return dict(zip(names, values))


class OptunaTrial:
    """What an Optuna objective gets in place of an `optuna.Trial`. Optuna documents its methods.

    A parameter has the value that nasq's sampler has proposed. If there is none, or none in the range
    that is asked for, the value is drawn from the trial's seed.

    Args:
        trial: The nasq trial, whose `params` are the proposal.
        number: Its number, from 0.
        seed: The seed from which it draws parameters, if not that of `trial`.
        declared: The names that the job's own space has. Their proposed values hold whatever is asked for.
        enqueued: The names whose proposed values a user has enqueued. They hold outside a range too.
        fixed: The names whose values an earlier stage has scored or measured. They hold outside a range too.
        is_whole: Whether those are the whole architecture, so that it is an error to ask for another name.
        must_ask: Whether it is an error not to ask for one of them.
        place: Its place among the job's first trials, for `suggestions.draw`.
        best: The `value` and the `params` of the job's best search trial so far, if it has one.
        answer_file: Where the worker says whether the trial should stop, if it can be stopped early.
    """

    def __init__(
        self,
        trial: Trial,
        number: int,
        *,
        seed: int | None = None,
        declared: Sequence[str] = (),
        enqueued: Sequence[str] = (),
        fixed: Sequence[str] = (),
        is_whole: bool = False,
        must_ask: bool = False,
        place: Sequence[int] | None = None,
        best: dict[str, Any] | None = None,
        answer_file: str | None = None,
    ) -> None:
        self.number = self._trial_id = number
        self.datetime_start = datetime.now()
        self.system_attrs: dict[str, Any] = {}
        self.constraints: dict[str, float] = {}
        self._trial = trial
        self._declared, self._enqueued, self._best = declared, enqueued, best
        self._fixed, self._is_whole, self._must_ask = fixed, is_whole, must_ask
        self._seed = trial.seed if seed is None else seed
        self._place = place
        if trial._is_extra_rank:
            self._answer_file = None
        else:
            self._answer_file = answer_file
        self._params: dict[str, Any] = {}
        self._arguments: dict[str, tuple[str, dict[str, Any]]] = {}
        self._user_attrs: dict[str, Any] = {}
        self._steps: set[float] = set()
        self._furthest_step = -math.inf
        self._requests = 0
        # How many steps it had reported when `should_prune` was first true.
        self._steps_when_told: int | None = None

    @property
    def params(self) -> dict[str, Any]:
        return dict(self._params)

    @property
    def user_attrs(self) -> dict[str, Any]:
        return deepcopy(self._user_attrs)

    @property
    def distributions(self) -> dict[str, Any]:
        module = import_module("optuna.distributions")
        return {name: getattr(module, kind)(**given) for name, (kind, given) in self._arguments.items()}

    @cached_property
    def study(self) -> Any:
        """A study in memory. It has the job's directions, and with one objective its best trial so far."""
        optuna, objectives = import_module("optuna"), self._trial._objectives
        study = optuna.create_study(study_name=os.environ["NASQ_JOB_ID"], directions=[*objectives.values()])
        if self._best:
            only = optuna.distributions.CategoricalDistribution
            distributions = {name: only([value]) for name, value in self._best["params"].items()}
            study.add_trial(optuna.trial.create_trial(distributions=distributions, **self._best))
        return study

    def suggest_float(
        self, name: str, low: float, high: float, *, step: float | None = None, log: bool = False
    ) -> float:
        return float(self._suggest_number(float, name, low, high, step, log))

    def suggest_int(self, name: str, low: int, high: int, step: int = 1, log: bool = False) -> int:
        return int(self._suggest_number(int, name, low, high, step, log))

    def suggest_uniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high)

    def suggest_loguniform(self, name: str, low: float, high: float) -> float:
        return self.suggest_float(name, low, high, log=True)

    def suggest_discrete_uniform(self, name: str, low: float, high: float, q: float) -> float:
        return self.suggest_float(name, low, high, step=q)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        if name not in self._params:
            choices = list(choices)
            if not choices:
                raise ValueError(f"{name}: there are no choices")
            distribution = suggestions.choice(choices)
            value = self._value(name, distribution)
            index = suggestions.index_of(value, distribution["values"])
            if index is None:
                self._params[name] = value
            else:
                self._params[name] = choices[index]
            self._arguments[name] = ("CategoricalDistribution", {"choices": choices})
        return self._params[name]

    def report(self, value: float, step: int) -> None:
        number = as_step(step)
        if number is None:
            raise TypeError(f"step must be a finite number, not {step!r:.80}")
        if number not in self._steps:  # Optuna keeps a step's first value
            self._steps.add(number)
            self._furthest_step = max(self._furthest_step, number)
            self._trial.report({self._trial._metric: value}, number)

    def should_prune(self) -> bool:
        """Return whether the job's `early_stopping` stops this trial. Wait for the worker only at a rung."""
        if not self._answer_file or not self._steps:
            return False
        answer = json.loads(Path(self._answer_file).read_bytes())
        if not answer["prune"] and self._furthest_step >= answer["next_rung"]:
            self._requests += 1
            self._trial._write({SHOULD_PRUNE: True})
            give_up_at = time.monotonic() + _ANSWER_SECONDS
            while (
                not answer["prune"] and answer["requests"] < self._requests and time.monotonic() < give_up_at
            ):
                time.sleep(0.01)
                answer = json.loads(Path(self._answer_file).read_bytes())
        if answer["prune"] and self._steps_when_told is None:
            self._steps_when_told = len(self._steps)
        return bool(answer["prune"])

    def set_user_attr(self, key: str, value: Any) -> None:
        """Keep a value in the trial's `attributes`. A number is also a metric, which a job can limit."""
        self._user_attrs[key] = value
        is_reserved = key in ("step", self._trial._metric)
        if not is_reserved and not isinstance(value, (bool, str)):
            number = as_number(value)
            if number is not None:
                self._trial._report_final({key: number})
        self._trial._write({ATTRIBUTES: {str(key): as_json(value)}})

    def set_system_attr(self, key: str, value: Any) -> None:
        self.system_attrs[key] = value

    def set_constraint(self, key: str, value: float) -> None:
        self.constraints.setdefault(key, float(value))

    def _suggest_number(
        self, kind: type, name: str, low: float, high: float, step: float | None, log: bool
    ) -> Any:
        if name not in self._params:
            if not low <= high or (step is not None and step <= 0):
                raise ValueError(f"{name}: needs low <= high and step > 0, and has {low}, {high} and {step}")
            default_step = 1 if kind is int else None
            if log and (low <= 0 or step != default_step):
                raise ValueError(f"{name}: with log=True, low must be above 0 and there can be no step")
            self._params[name] = kind(self._value(name, suggestions.numbers(kind, low, high, step, log)))
            given = {"low": low, "high": high, "step": step, "log": log}
            self._arguments[name] = (f"{kind.__name__.title()}Distribution", given)
        return self._params[name]

    def _value(self, name: str, distribution: dict[str, Any]) -> Any:
        """Choose a parameter's value, and tell the worker."""
        proposal = self._trial.params
        if self._is_whole and name not in self._fixed and name not in self._declared:
            raise ValueError(f"{name}: its search trial did not ask for this, {_ANOTHER_ARCHITECTURE}")
        if name in proposal and (name in self._declared or suggestions.allows(distribution, proposal[name])):
            value = proposal[name]
        elif name in self._fixed:
            value = proposal[name]
            if not suggestions.can_extend_to(distribution, value):
                raise ValueError(f"{name}: the objective no longer offers {value!r}, {_ANOTHER_ARCHITECTURE}")
        elif name in self._enqueued:
            value = proposal[name]
            if distribution["type"] == "choice" or type(value) not in (int, float):
                raise ValueError(
                    f"{name}: the enqueued {value!r} is not in {distribution.get('values', 'its range')}"
                )
            print(
                f"nasq: the enqueued {name}={value} is outside the range that is asked for", file=sys.stderr
            )
        else:
            value = suggestions.draw(distribution, name, self._seed, self._place)
        value = {"int": int, "float": float}.get(distribution["type"], as_json)(value)
        self._trial._write({SUGGESTED: {name: {"value": value, "distribution": distribution}}})
        return value
