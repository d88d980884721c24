"""The answers to a claim: a lease, with all that an attempt starts from, or why there is none."""

from typing import Any, Literal

from pydantic import Json

from nasq.model.base import FrozenModel, Items
from nasq.model.outbox import Header
from nasq.policies.promotion import Completion
from nasq.policies.result import Result
from nasq.policies.retention import OpenRound
from nasq.spec.job import StageName
from nasq.spec.resources import ResourceRequest

LeaseStatus = Literal["keep", "done", "stopped", "suspended", "preempted", "cancelled", "lost"]
"""What a worker must do with its attempt: `keep` running it, or else stop it.

`done`: rank 0 has succeeded. `stopped`: the trial was pruned. `suspended`: it may continue later.
`preempted`: a trial of higher priority needs its place. `cancelled`: the trial was cancelled, or another rank
has ended the gang. `lost`: the lease has expired, and another worker may run the trial.
"""


class SavedManifest(FrozenModel):
    """The S3 manifest that lists one rank's files."""

    key: str
    attempt: int


class ParentFiles(FrozenModel):
    """The search trial whose checkpoints a train trial starts with."""

    trial: int
    attempts: int
    saved: Json[list[SavedManifest]] = []
    discarded: bool = False


class Files(FrozenModel):
    """The files that an attempt starts with."""

    saved: Json[list[SavedManifest]] = []
    """With S3, the manifests that earlier attempts left."""
    stray: bool = False
    """Whether an earlier attempt was lost, and so may still be writing."""
    borrowed: bool = False
    """Whether the job's files in this worker's store belong to another ledger."""
    has_run: bool = False
    """Whether an earlier attempt printed or reported anything."""
    in_other_stores: bool = False
    """Whether an earlier attempt used another artifact store."""
    source: ParentFiles | None = None
    output_since: int = 1
    checkpoints_since: int = 1
    """The first attempts whose output and checkpoints count. They rise when the trial starts over."""


class Retention(FrozenModel):
    """What `policies/retention.py` needs to decide which of a job's search trials keep their files."""

    keep: int
    contenders: Items[Completion]
    undecided: Items[OpenRound] = []


class Lease(FrozenModel):
    """The right to run one attempt, or one rank of it, with all that the worker needs for that."""

    job: str
    trial: int
    token: str
    attempt: int
    started_at: int
    """When the attempt started, in milliseconds. It tells apart two attempts that have the same numbers, as
    happens when Redis comes back from an older copy."""
    trial_age_ms: int
    """How long ago the trial's first attempt started."""
    stage: StageName
    params: Json[dict[str, Any]]
    baseline: bool = False
    replicate: int = 0
    metrics: Json[dict[str, float]]
    """The metrics of the result that earlier attempts have left."""
    origins: Json[dict[str, dict[str, int | float]]] = {}
    """The other fields of that result."""
    measured: Json[dict[str, float]] = {}
    """The metrics of its measure trial."""
    earlier_seconds: float = 0
    """How long its earlier attempts have run, under the current version."""
    curve_step: float | None = None
    curve_seconds: float = 0
    has_checkpoint: bool = False
    """These three are from the last `CurveReport` of its earlier attempts."""
    judged_step: float | None = None
    """The step at which the stopping policy has last judged it."""
    repeats_steps: bool = False
    """Whether any trial of the job has reported a step several times."""
    has_outdated_measurement: bool = False
    version: int = 1
    warnings: Json[list[str]] = []
    attributes: Json[dict[str, Any]] = {}
    suggested: Json[dict[str, Any]] = {}
    """What an Optuna objective has asked for, in this architecture's earlier attempts and trials."""
    resources: Json[ResourceRequest]
    gpus: Json[Items[str]]
    """The ids of the GPUs that are booked for it."""
    shares: Json[Items[int]]
    """Its share of each of those GPUs."""
    needs_largest_gpu: bool = False
    requeued_for: str | None = None
    """Why the last attempt ended, if it was preempted or lacked GPU memory."""
    charged: int = 0
    """How many earlier attempts count against `max_attempts`."""
    max_attempts: int
    revision: int
    code: str
    files: Files
    retention: Retention | None = None
    input: str | None = None
    """For a measure trial, the key in the artifact store of the model that another trial has exported."""
    rank: int = 0
    gang: Json[list[str]] | None = None
    """The workers' names by rank, for a trial of several replicas."""

    @property
    def result(self) -> Result:
        return Result(self.metrics, **self.origins)


class Gathering(FrozenModel):
    """The answer to a rank's claim while other ranks of its gang have not yet claimed their allocations."""


class TrialStatus(FrozenModel):
    """A trial's state, as returned to a Celery task that must not run the trial, or has already run it."""

    state: str
    header: Header | None = None
    """Set if the trial has ended, and a chord waits for its result."""
    name: str | None = None
    """The job's name. This and the fields below are for Flower."""
    round: int | None = None
    metric: str | None = None
    value: float | None = None
    reason: str | None = None
