"""Jobs, trials, rounds and workers as users read them."""

import json
from datetime import UTC, datetime
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field

from nasq.spec.job import Stage

TrialState = Literal["queued", "running", "succeeded", "stopped", "infeasible", "failed", "cancelled"]
JobState = Literal["running", "succeeded", "failed", "cancelled"]


class Record(BaseModel):
    """A snapshot. In JSON, times are RFC 3339, and NaN and infinity are null."""

    model_config = ConfigDict(frozen=True)


def _times(fields: dict[str, Any]) -> dict[str, datetime]:
    return {
        name: datetime.fromtimestamp(int(fields[name]) / 1000, UTC)
        for name in ("created_at", "started_at", "attempt_at", "ended_at")
        if name in fields
    }


class AttemptRecord(Record):
    number: int
    workers: list[str]
    started_at: datetime
    ended_at: datetime | None
    state: TrialState | Literal["interrupted"] = "interrupted"
    reason: str | None


class TrialRecord(Record):
    id: int
    stage: Stage
    state: TrialState
    reason: str | None = None
    params: dict[str, Any]
    metrics: dict[str, float]
    """The last value reported for each metric."""
    value: float | None = None
    completion: int | None = None
    attempts: int = 0
    worker: str | None = None
    workers: list[str] = []
    """Each rank's worker in the latest attempt. `worker` is the first."""
    accelerator: str | None = None
    queue: str
    started_at: datetime | None = None
    ended_at: datetime | None = None
    search_trial: int | None = None
    round: int | None = None
    gate: Literal["held", "round", "sent", "parked", "gathering"] | None = Field(
        default=None, exclude=True, repr=False
    )
    ranks: int = Field(default=1, exclude=True, repr=False)
    """The most that any attempt had."""
    leased: bool = Field(default=False, exclude=True, repr=False)
    discarded: bool = Field(default=False, exclude=True, repr=False)
    """Whether its files were given up, since it is no leader."""
    saved: list[str] = Field(default=[], exclude=True, repr=False)
    in_s3: bool = Field(default=False, exclude=True, repr=False)
    interrupted: list[AttemptRecord] = Field(default_factory=list, exclude=True, repr=False)
    """The attempts that ended without a result."""
    attempt_at: datetime | None = Field(default=None, exclude=True, repr=False)

    @classmethod
    def _from_hash(cls, fields: dict[str, Any]) -> Self:
        decoded = {"params": json.loads(fields["params"]), "metrics": json.loads(fields.get("metrics", "{}"))}
        alone = [fields["worker"]] if "worker" in fields else []
        decoded["workers"] = json.loads(fields["workers"]) if "workers" in fields else alone
        if "interrupted" in fields:
            decoded["interrupted"] = [each | _times(each) for each in json.loads(fields["interrupted"])]
        decoded["saved"] = fields.get("saved", "").split()
        decoded["in_s3"] = fields.get("stores", "").rpartition(" ")[2].startswith("s3-")
        return cls.model_validate({**fields, **decoded, **_times(fields), "leased": "token" in fields})


def attempts_of(trial: TrialRecord) -> list[AttemptRecord]:
    if not trial.started_at or len(trial.interrupted) == trial.attempts:
        return trial.interrupted
    latest = AttemptRecord(
        number=trial.attempts,
        workers=trial.workers,
        started_at=trial.attempt_at or trial.started_at,
        ended_at=trial.ended_at,
        state=trial.state,
        reason=trial.reason,
    )
    return [*trial.interrupted, latest]


class RoundRecord(Record):
    number: int
    after: int
    top: list[int]
    promoted: list[int]
    state: Literal["waiting", "training", "closed", "cancelled"]
    closed_by: Literal["chord", "reconciler"] | None = None

    @classmethod
    def _from_hash(cls, fields: dict[str, Any]) -> Self:
        lists = {name: fields[name].split() for name in ("top", "promoted")}
        return cls.model_validate({**fields, **lists, "number": fields["id"]})


class JobSummary(Record):
    id: str
    name: str
    state: JobState
    reason: str | None = None
    best: TrialRecord | None = None
    active: bool
    """Whether anything is left to do. Train trials can still run after the job has ended."""
    completions: int = 0
    budget: int
    counts: dict[Stage, dict[TrialState, int]]
    created_at: datetime
    ended_at: datetime | None = None
    fleet: str = Field(exclude=True, repr=False)
    revision: int = Field(exclude=True, repr=False)
    in_s3: bool = Field(default=False, exclude=True, repr=False)
    trouble: str | None = Field(default=None, exclude=True, repr=False)

    @classmethod
    def _from_hash(cls, fields: dict[str, Any]) -> Self:
        counts = {
            stage: {state: fields.get(f"{stage}:{state}", 0) for state in get_args(TrialState)}
            for stage in get_args(Stage)
        }
        best = fields.get("best") and TrialRecord._from_hash(fields["best"])
        return cls.model_validate({**fields, **_times(fields), "counts": counts, "best": best})


class Agreement(Record):
    """How well the search's values ranked the architectures that were then trained.

    Only leaders are trained. They differ little, so this understates the agreement over the whole space.
    """

    spearman: float | None
    """From -1 to 1. None under 3 pairs, or if one stage gave them all the same value."""
    pairs: int


class GpuRecord(Record):
    device: str
    accelerator: str | None
    used: float
    """The share of this GPU that trials hold, from 0 to 1."""
    trouble: str | None = None
    """Why no trial can use it for now."""


class WorkerRecord(Record):
    name: str
    host: str
    tools: list[str]
    slots: int
    running: int
    gpus: list[GpuRecord]
    queues: list[str]
    queue_depths: dict[str, int]
    """For each of its queues, how many trials wait for a slot. Other workers may share the queue."""
    artifacts: str
    trouble: str | None
    """Why it takes no trials for now."""
    gpu_trouble: dict[str, str] = {}
    """By tool, why it takes no GPU trials for now."""
