"""What the ledger tells of a job, beside its summary."""

from typing import Any, Literal

from pydantic import Json, SecretStr

from nasq.model.base import FrozenModel, JobRef
from nasq.spec.job import StageName


class ActiveJob(JobRef):
    """A job that has anything left to do."""

    has_budget: bool
    """Whether it has a `deadline` or `max_gpu_hours`."""
    has_assets: bool
    revision: int
    started_at: int
    """When it was submitted or last resumed, in milliseconds."""


class CodeVersion(FrozenModel):
    """The code and the spec that a job has had between two `resume --update`s."""

    digest: str | None = None
    """None for a job that was imported."""
    spec: Json[dict[str, Any]]
    left_out: Json[dict[str, str]] = {}
    git: Json[dict[str, Any]] = {}
    """Its `git_commit` and `git_dirty`, as far as they are known."""
    is_wanted_one: bool = True
    """False if the version that was asked for was not kept, and this is the latest."""


class Notice(FrozenModel):
    """Something that has happened to a job, and that people must be told of."""

    job: str
    name: str
    """Unique among the job's notices."""
    kind: Literal[
        "succeeded", "failed", "cancelled", "confirmed", "stuck", "stalled", "lost", "barred", "doubt"
    ]
    reason: str | None = None
    worker: str | None = None
    stage: StageName | None = None
    trial: int | None = None
    urls: Json[list[SecretStr]]
    """The job's own destinations."""
    sent: str
    """A word for each destination that already has it."""
