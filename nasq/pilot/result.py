"""Judge a pilot by its trials."""

import math
import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nasq.analysis.pilot import (
    Noise,
    Tau,
    Verdict,
    kendall,
    kendall_by_step,
    noise,
    prefers_one_stage,
    verdict,
)
from nasq.model.records import TrialRecord
from nasq.runtime.suggestions import REPEAT
from nasq.spec.job import NasJobSpec, Pilot, StageName

_MOST_STEPS = 100


class Cost(NamedTuple):
    """The mean cost of a stage's succeeded trials."""

    seconds: float
    gpu_hours: float


class PilotResult(NamedTuple):
    architectures: int
    """How many have a value in both stages."""
    tau: Tau | None
    tau_by_step: dict[float, Tau]
    noise: dict[StageName, Noise | None]
    cost: dict[StageName, Cost]
    search_trials: dict[str, int]
    """How many search trials each of the job's budgets would buy, by the budget's field."""
    verdict: Verdict
    one_stage: bool
    """Whether the full training with early stopping would probably be the cheaper search."""


def pilot_result(
    spec: NasJobSpec,
    pilot: Pilot,
    trials: list[TrialRecord],
    steps_of: Callable[[int], Mapping[float, Mapping[str, float]]],
) -> PilotResult:
    """Judge a pilot by its trials so far."""
    done = {
        trial.id: (trial, trial.value)
        for trial in trials
        if trial.state == "succeeded" and trial.value is not None
    }
    pairs = [
        (done[trial.search_trial], value)
        for trial, value in done.values()
        if trial.search_trial in done and REPEAT not in trial.proposal
    ]
    tau = kendall([(cheap, full) for (_, cheap), full in pairs])
    curves = [(_curve(steps_of(trial.id), spec.metric.name), full) for (trial, _), full in pairs]
    repeated = next((trial.params for trial, _ in done.values() if REPEAT in trial.proposal), None)
    noises: dict[StageName, Noise | None] = {}
    costs = {}
    for stage, job in spec.stages().items():
        own = [(trial, value) for trial, value in done.values() if trial.stage == stage]
        if stage != "measure":
            repeats = [value for trial, value in own if trial.params == repeated]
            noises[stage] = noise(repeats, [value for trial, value in own if REPEAT not in trial.proposal])
        seconds = [each.seconds for each in trials if (each.stage, each.state) == (stage, "succeeded")]
        if seconds:
            mean = statistics.fmean(seconds)
            costs[stage] = Cost(mean, mean * (job.gpus or job.gpu_count) * job.replicas / 3600)
    bought = _search_trials(pilot, costs, spec.search.max_parallel_trial_count)
    judged = verdict(len(pairs), tau, list(noises.values()))
    one_stage = False
    if pairs:
        trained = next(trial for trial, _ in done.values() if trial.stage == "train")
        train_steps = len(_curve(steps_of(trained.id), spec.metric.name))
        one_stage = prefers_one_stage(judged, _cost_share(costs["search"], costs["train"]), train_steps)
    return PilotResult(len(pairs), tau, kendall_by_step(curves), noises, costs, bought, judged, one_stage)


def _cost_share(search: Cost, train: Cost) -> float:
    """Return a search trial's cost as a share of a train trial's, in GPU hours if that has any."""
    if train.gpu_hours:
        return search.gpu_hours / train.gpu_hours
    return search.seconds / max(train.seconds, 1e-3)


def _curve(steps: Mapping[float, Mapping[str, float]], metric: str) -> dict[float, float]:
    """Return a metric by step. Of a long curve, keep evenly spaced steps that include the last."""
    points = [(step, values[metric]) for step, values in steps.items() if metric in values]
    stride = max(math.ceil(len(points) / _MOST_STEPS), 1)
    from_the_last = points[::-stride]
    return dict(from_the_last)


def _search_trials(pilot: Pilot, costs: Mapping[StageName, Cost], parallel: int) -> dict[str, int]:
    """Estimate the search trials within each budget, after one round of training, with slots for all."""
    bought = {}
    if pilot.max_trial_count:
        bought["max_trial_count"] = pilot.max_trial_count
    search, train = costs.get("search"), costs.get("train")
    if search and train and search.seconds:
        if pilot.seconds:
            bought["deadline"] = parallel * int((pilot.seconds - train.seconds) / search.seconds)
        if pilot.max_gpu_hours and search.gpu_hours:
            bought["max_gpu_hours"] = int(
                (pilot.max_gpu_hours - pilot.trained * train.gpu_hours) / search.gpu_hours
            )
    return {budget: max(count, 0) for budget, count in bought.items()}
