"""Jobs, trials, rounds and workers as users read them."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nasq.policies.packing import StagePeak
from nasq.policies.retry import Cause
from nasq.spec.job import StageName
from nasq.spec.resources import ResourceRequest

TrialState = Literal["queued", "running", "succeeded", "stopped", "infeasible", "failed", "cancelled"]
Gate = Literal["held", "round", "sent", "parked", "gathering", "paused", "suspended"]
JobState = Literal["running", "paused", "succeeded", "failed", "cancelled"]


class Record(BaseModel):
    """A snapshot of something in the ledger. In JSON, times are RFC 3339, and NaN and infinity are null."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def _internal(default: Any = ...) -> Any:
    """Declare a field that only nasq reads, and that JSON and `repr` leave out."""
    if isinstance(default, list | dict):  # pydantic would copy it slowly for each record
        return Field(default_factory=default.copy, exclude=True, repr=False)
    return Field(default, exclude=True, repr=False)


class AttemptRecord(Record):
    """One run of a trial. `ended_at` and `cause` are None until its lease has been released."""

    number: int
    workers: list[str]
    """The name of each replica's worker, in order of rank."""
    resources: ResourceRequest
    started_at: datetime
    ended_at: datetime | None = None
    cause: Cause | None = None
    state: TrialState | Literal["interrupted"]
    """The trial's state after this attempt, or `interrupted` if the attempt gave no result."""
    reason: str | None = None


class Prediction(Record):
    """What a model of the learning curves predicts for a search trial, if that runs to its end.

    Attributes:
        value: The final value of the job's metric.
        low: With `high`, it bounds that value at 80%.
        final_step: The step at which the trial would end.
        remaining_seconds: How much longer it would run, from the step at which this was predicted.
    """

    value: float
    low: float
    high: float
    final_step: float
    remaining_seconds: float

    def describe(self) -> str:
        """Return a phrase such as `predicted to end at 0.81 (0.78 to 0.84)`."""
        return f"predicted to end at {self.value:.4g} ({self.low:.4g} to {self.high:.4g})"


class TrialRecord(Record):
    """A trial of any stage.

    Attributes:
        id: Unique in its job, across all stages.
        reason: Why it did not succeed, what it waits for, or what holds it up.
        params: The architecture. For an Optuna objective, the parameters that it has asked for.
        metrics: Its result, which describes one model: its final values, its measure trial's, and for the
            other metrics their values at its last step, or with `use: best` at its best step.
        attributes: What it reported that is no number, and an Optuna objective's user attributes.
        value: That of the job's metric, if it is finite.
        step: The step at which it reported that value, or None for a final value.
        suspended: Whether it is `queued` until early stopping continues it or stops it.
        outlook: What early stopping by a model last predicted for it. None once it has a result of its own.
        version: The version of its stage under which it last started. `resume --update` makes new ones.
        warnings: What to know about its result, such as that it lacked the checkpoints to inherit.
        completion: For a search trial that has ended and was not cancelled, its finishing order, from 1.
        attempts: How many times it has started.
        worker: The worker of rank 0 in the latest attempt.
        workers: Each rank's worker in the latest attempt.
        accelerator: The model of the GPU that it last ran on.
        peak_gpu_memory: The most bytes that any of its replicas has held on one GPU, if the driver tells.
        started_at: When its first attempt started.
        seconds: How long it has run so far, over all of its attempts.
        last_output_at: When it last printed or reported anything.
        search_trial: For a train trial, the search trial that was promoted.
        round: For a train trial, the round that promoted it, unless a user did.
        baseline: Whether its architecture is the job's baseline.
        replicate: For a train trial that repeats a finalist's training, which of the new seeds it has, from
            1. Otherwise 0.
    """

    id: int
    stage: StageName
    state: TrialState
    reason: str | None = None
    params: dict[str, Any]
    metrics: dict[str, float]
    attributes: dict[str, Any] = Field(default_factory=dict)
    value: float | None = None
    step: int | float | None = None
    suspended: bool = False
    outlook: Prediction | None = None
    version: int | None = None
    warnings: list[str] = Field(default_factory=list)
    completion: int | None = None
    attempts: int = 0
    worker: str | None = None
    workers: list[str] = []
    accelerator: str | None = None
    peak_gpu_memory: int | None = None
    queue: str
    started_at: datetime | None = None
    ended_at: datetime | None = None
    seconds: float = 0
    last_output_at: datetime | None = None
    search_trial: int | None = None
    round: int | None = None
    baseline: bool = False
    replicate: int = 0
    children: list[int] = _internal([])
    """For a search trial that was promoted, its train trials that were not superseded, the latest last."""
    measurement: int | None = _internal(None)
    """Its measure trial."""
    proposal: dict[str, Any] = _internal({})
    """The params with which the trial was created. Its seed and the stamps of its files follow from them."""
    suggested: dict[str, Any] = _internal({})
    """What an Optuna objective has asked for. See `nasq/runtime/suggestions.py`."""
    updates: int = _internal(0)
    """How often the job's code had been replaced when the trial last started."""
    gate: Gate | None = _internal(None)
    """The step that a queued trial has reached on its way to a worker. `lua/schema.lua` lists the steps."""
    resources: ResourceRequest | None = _internal(None)
    """What the trial asks for, if a retry has replaced its stage's resources."""
    needs_largest_gpu: bool = _internal(False)
    requeued_for: str | None = _internal(None)
    """Why its last attempt was handed back, if that explains why it waits."""
    ranks: int = _internal(1)
    """The largest number of replicas that any attempt had."""
    failed_on: list[str] = _internal([])
    """The names of the workers on which it has failed."""
    failed_for: str | None = _internal(None)
    """The cause of its latest failure."""
    is_stopped_by_model: bool = _internal(False)
    leased: bool = _internal(False)
    discarded: bool = _internal(False)
    """Whether the retention policy has marked the trial's files for deletion."""
    saved: list[str] = _internal([])
    """With S3, the keys of the manifests that list the trial's files."""
    in_s3: bool = _internal(False)


class RoundRecord(Record):
    """A round, in which the best search trials so far are trained.

    Attributes:
        after: How many search trials had finished when the round opened.
        top: The ids of the best of those search trials, the best first.
        promoted: Those of `top` that got a train trial in this round.
        closed_by: `chord` if its Celery chord closed it, or `reconciler` if it was closed after a fault.
            None if it is not closed, or promoted nothing.
    """

    number: int
    after: int
    top: list[int]
    promoted: list[int]
    state: Literal["waiting", "training", "closed", "cancelled"]
    closed_by: Literal["chord", "reconciler"] | None = None


class Usage(Record):
    """The time for which a job's attempts have held GPUs and slots. A share of a GPU counts as that share."""

    gpu_hours: float
    slot_hours: float


class WorkerFault(Record):
    """A worker on which trials of a job have failed through no fault of their own.

    Attributes:
        failures: How many failed attempts of the stage were found to be the worker's fault.
        reason: The cause of the latest failure there.
        barred: Whether it now gets a trial of the stage only now and then, until one succeeds.
    """

    worker: str
    stage: StageName
    failures: int
    reason: str
    barred: bool


class Finalist(Record):
    """One of the architectures among which a job's winner is chosen.

    Attributes:
        search_trial: The search trial of the architecture.
        baseline: Whether it is the job's baseline.
        trials: Its succeeded train trials, one for each seed.
        mean: The mean of their values.
        stderr: The standard error of that mean, or None with one trial.
    """

    search_trial: int
    baseline: bool
    trials: list[int]
    mean: float
    stderr: float | None
    unsuccessful: int = _internal(0)
    """With how many seeds its training has failed or is infeasible."""


class Verdict(Record):
    """Whether the best finalist is really better than the baseline, or else than the runner-up.

    Attributes:
        winner: The search trial of the best finalist.
        against: That of the baseline. If the job has none, or the baseline has won, that of the runner-up.
        lead: By how much the winner's mean is better, in the unit of the job's metric.
        low: With `high`, it bounds the lead at 90%, allowing for the winner having been selected.
        clear: Whether `low` is above 0.
    """

    winner: int
    against: int
    lead: float
    low: float
    high: float
    clear: bool


class JobSummary(Record):
    """A job's state and progress.

    Attributes:
        reason: Why it ended as it did, what holds it up, and any cause to doubt its result.
        best: The best trial of the best finalist. Before that is known, the best succeeded train trial of
            the newest version that has one, or else the best succeeded search trial.
        verdict: Whether the winner's lead is real. None until the finalists have had more than one seed.
        active: Whether anything is left to do. Train trials can still run after the job has ended.
        completions: How many search trials have ended, other than by a cancel.
        budget: How many search trials it may have, or None if it has no `max_trial_count`.
        counts: How many trials of each stage are in each state. It has `measure` only if the job does.
        suspended: How many of its queued search trials are suspended.
        saved_seconds: How much longer the trials that a model has stopped were predicted to run, in all.
        deadline: When it must have ended, if it has a deadline.
        eta: When it is expected to end. None if it has ended, or if too little is known yet.
        worker_faults: The workers that were at fault for failures since the job was started or resumed.
        git_commit: The commit at which its code folder was checked out, if that is in a git repository.
        git_dirty: Whether the files that were sent differed from that commit's.
    """

    id: str
    name: str
    owner: str | None = None
    priority: int = 0
    state: JobState
    reason: str | None = None
    best: TrialRecord | None = None
    verdict: Verdict | None = None
    active: bool
    completions: int = 0
    budget: int | None
    counts: dict[StageName, dict[TrialState, int]]
    suspended: int = 0
    saved_seconds: float = 0
    created_at: datetime
    ended_at: datetime | None = None
    deadline: datetime | None = None
    eta: datetime | None = None
    usage: Usage
    max_gpu_hours: float | None = None
    worker_faults: list[WorkerFault] = []
    git_commit: str | None = None
    git_dirty: bool = False
    fleet: str = _internal()
    revision: int = _internal()
    in_s3: bool = _internal(False)
    has_train_stage: bool = _internal(False)
    finalists: list[Finalist] = _internal([])
    """The finalists of the latest confirmation, the best first."""
    finalists_outdated: bool = _internal(False)
    confirmed: int | None = _internal(None)
    """The number of seeds of the latest confirmation, if that has run to its end."""
    confirming: int | None = _internal(None)
    """The number of seeds of the confirmation that is under way."""
    begins_again: bool = _internal(False)
    trouble: str | None = _internal(None)
    doubts: dict[str, str] = _internal({})
    out_of_memory_trials: int = _internal(0)
    peaks: dict[StageName, StagePeak] = _internal({})

    def waiting(self, stage: StageName) -> int:
        """Return how many of a stage's trials wait for their turn or for a worker. Suspended ones do not."""
        if stage == "search":
            return self.counts[stage]["queued"] - self.suspended
        return self.counts[stage]["queued"]


class Agreement(Record):
    """How well the ranking of architectures by their search trials agrees with that by their train trials.

    Only the best architectures are trained. They differ little, so this understates the agreement over the
    whole search space.
    """

    spearman: float | None
    """The rank correlation, from -1 to 1. None with fewer than 3 pairs, or if a stage's values all tie."""
    pairs: int


class GpuRecord(Record):
    """One GPU of a worker. `device` is its name in CUDA_VISIBLE_DEVICES."""

    device: str
    accelerator: str | None
    used: float
    """The share of this GPU that trials hold, from 0 to 1."""
    memory: int | None = None
    """The bytes that trials can book while no other program uses the GPU, if that is known."""
    foreign_memory: int = 0
    """The bytes that are in use outside any trial's booking, as by another user's program."""
    trouble: str | None = None
    """Why no trial can use it for now."""
    id: str = _internal("")


class WorkerRecord(Record):
    """A live worker.

    `running` is how many of its slots trials hold, and `artifacts` is the folder or URL of its artifact
    store.
    """

    name: str
    host: str
    nasq_version: str | None = None
    tools: list[str]
    labels: list[str] = []
    reserved: bool = False
    """Whether it takes only trials that name one of its labels."""
    draining: bool = False
    slots: int
    running: int
    gpus: list[GpuRecord]
    queues: list[str]
    queue_depths: dict[str, int]
    """For each of its queues, how many trials wait for a slot. Other workers may share the queue."""
    artifacts: str
    trouble: str | None
    """Why it takes no trials for now, or else which jobs it is barred from, and why."""
    takes_trials: bool = _internal(True)
    gpu_trouble: dict[str, str] = {}
    """By tool, why it takes no GPU trials for now."""
