"""The methods that are compared, and the runs that each one makes."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from benchmarks.cost.problems import Problem, table
from benchmarks.cost.surrogate import TASKS, surrogate

RELEASE = "ac6fa4f"


class Plan(NamedTuple):
    workers: tuple[int, ...]
    budget: int
    seeds: int


FULL = Plan(workers=(4, 8), budget=96, seeds=20)
SHORT = Plan(workers=(8,), budget=48, seeds=3)
"""For the rivals that compute for minutes in each run."""


@dataclass(frozen=True)
class Method:
    title: str
    tuner: str
    """As `MODULE:NAME` below this package. It is called with the problem, the workers and the seed."""
    library: str
    """The distribution whose version its traces record."""
    plan: Plan = FULL
    options: dict[str, Any] = field(default_factory=dict)
    requirements: tuple[str, ...] = ()
    """What to install in an environment of its own, if it needs one."""
    commit: str | None = None
    """The commit of nasq that it runs with, if not the working tree."""


METHODS = {
    "nasq": Method("nasq", "nasq_tuner:NasqTuner", "nasq"),
    "nasq-no-resume": Method(
        "nasq, trials cannot resume", "nasq_tuner:NasqTuner", "nasq", options={"can_resume": False}
    ),
    "released-halving": Method(
        f"nasq at {RELEASE}, halving", "rivals.released_halving:ReleasedHalving", "nasq", commit=RELEASE
    ),
    "released-halving-27": Method(
        f"nasq at {RELEASE}, halving from 1/27",
        "rivals.released_halving:ReleasedHalving",
        "nasq",
        options={"knows_length": True},
        commit=RELEASE,
    ),
    "bayes": Method("`bayes`, full length", "rivals.bayes:Bayes", "nasq"),
    "random-halving": Method("Random, halving", "rivals.with_optuna:random_with_halving", "optuna"),
    "optuna-tpe": Method("Optuna TPE, Hyperband", "rivals.with_optuna:tpe_with_hyperband", "optuna"),
    "optuna-gp": Method(
        "Optuna GP, Hyperband", "rivals.with_optuna:gp_with_hyperband", "optuna", SHORT._replace(seeds=6)
    ),
    "mobster": Method(
        "Syne Tune MOBSTER",
        "rivals.with_syne_tune:mobster",
        "syne-tune",
        SHORT,
        requirements=("syne-tune[gpsearchers]==0.13.0", "numpy<2"),
    ),
    "asha-cqr": Method(
        "Syne Tune ASHA-CQR",
        "rivals.with_syne_tune:asha_cqr",
        "syne-tune",
        SHORT,
        requirements=("syne-tune==0.16.0", "huggingface_hub"),
    ),
}
OWN = ("nasq", "nasq-no-resume")
"""The others are rivals."""


def problem_named(name: str) -> Problem:
    if name in TASKS:
        return surrogate(name)
    return table(name)
