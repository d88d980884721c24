"""The input and the output of the budget policy: the facts about a running job, and the plan for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Budget = Literal["deadline", "max_gpu_hours"]


@dataclass(frozen=True, kw_only=True)
class StageFacts:
    """The limits and resources of one stage of a job."""

    parallel: int
    """Its `max_parallel_trial_count`."""
    gpus: float
    """The GPUs that one trial books, over all of its replicas."""
    capacity: int
    """How many of its trials the live workers could run at once if they were idle."""


@dataclass(frozen=True, kw_only=True)
class OpenTrial:
    """A trial that is queued or running."""

    id: int
    stage: str
    running: bool = False
    started: bool = False
    """Whether it has ever run."""
    seconds: float = 0
    """How long it has run, over its attempts under the current version."""
    round: int | None = None
    parent: int | None = None
    """For a train trial, the search trial that it was promoted from."""
    by_hand: bool = False
    """Whether a user has asked for it."""
    baseline: bool = False
    is_repeat: bool = False
    """Whether it trains a finalist again, with a new seed."""
    suspended: bool = False
    predicted_score: float | None = None
    """If the job stops trials by a model, the score at which this one would end. Lower is better."""
    predicted_seconds: float | None = None
    """How long it would then have run in all. For a repeat, how long its finalist's first training took."""


@dataclass(frozen=True, kw_only=True)
class Leader:
    """One of a job's best search trials."""

    id: int
    seconds: float
    """How long the search trial ran."""
    train_state: str | None = None
    """The state of its latest train trial, or None if it has none."""


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What the budget policy knows about a running job at one moment."""

    seconds_elapsed: float
    """The time since the job was started or last resumed."""
    seconds_left: float | None = None
    """The time until the deadline, or None if there is no deadline."""
    gpu_hours: float = 0
    """The GPU hours used so far, running attempts included."""
    max_gpu_hours: float | None = None
    sampling_stopped: bool = False
    """Whether an earlier plan's `stop_sampling` has been carried out."""
    was_restarted: bool = False
    """Whether a `restart_sampling` has been."""
    has_more_to_try: bool = False
    """Whether the search would have anything to run if sampling were restarted."""
    is_kept_open: bool = False
    """The last `keep_open` that has been carried out."""
    trials_left: int | None = None
    """How many more search trials the count lets the job create. None if there is no count.

    It is 0, with or without a count, once the space has no untried architecture.
    """
    completions: int = 0
    measure: StageFacts | None = None
    search: StageFacts = StageFacts(parallel=1, gpus=0, capacity=1)
    train: StageFacts | None = None
    frequency: int | None = None
    """The job's `train.frequency`."""
    share_of_others: float = 0
    """The share of the live workers' slots or GPUs that other jobs hold."""
    open_trials: Sequence[OpenTrial] = ()
    top: Sequence[Leader] = ()
    """The best `train.parallel` succeeded search trials, best first. Empty without a train stage.

    Those that have given their places to runners-up are not among them, and neither is the baseline.
    """
    search_seconds: Sequence[float] = ()
    """How long each of the latest 50 completed search trials ran."""
    stops_by_model: bool = False
    """Whether a model suspends and stops its search trials, so that few of them run to their ends."""
    full_search_seconds: Sequence[float] = ()
    """If so, how long each of the best 50 succeeded search trials ran."""
    trainings: Sequence[tuple[float, float]] = ()
    """For each of the latest 50 succeeded train trials: its search trial's seconds, and its own.

    Like those two, it has only trials of the current version. The baseline's are left out, since it need not
    be like the architectures of the space.
    """
    has_baseline: bool = False
    baseline_seconds: float | None = None
    """How long the baseline's training took, if it has succeeded."""
    seeds: int = 1
    """The job's `train.seeds`."""
    is_confirming: bool = False
    """Whether its last round has closed, and its finalists are being trained with more seeds."""
    repeats_done: int = 0
    """How many of those trainings have succeeded."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What to do to a job now. Carry out the fields in their order here; `Plan()` means nothing."""

    limit_reached: Budget | None = None
    """The budget that is spent. Cancel every trial, and end the job."""
    stop_sampling: Budget | None = None
    """The budget for which to create no more search trials, and to cancel those that never started."""
    restart_sampling: bool = False
    """Whether to undo `stop_sampling`, and to queue the trials again that it has cancelled."""
    keep_open: bool | None = None
    """Whether the job, once it has nothing left to run, waits for a plan before it ends. None: as before."""
    supersede: Mapping[int, str] = field(default_factory=dict)
    """The train trials to cancel unless they have started by now, each with its reason."""
    cancel: Mapping[int, str] = field(default_factory=dict)
    """The trials to cancel, each with its reason."""
    train_now: tuple[int, ...] = ()
    """The search trials to promote outside the rounds, in this order.

    `cancel` may hold the waiting train trial of one of them, which then gets a new one. So the job must not
    be ended between the two steps.
    """
