"""What the reconciler reads to find a job's faults."""

from nasq.model.base import FrozenModel, Items


class ExpiredLease(FrozenModel):
    """An attempt whose worker has stopped renewing its lease."""

    attempt: int = 0
    worker: str
    charged: int = 0
    max_attempts: int


class SentMessage(FrozenModel):
    """The message of a trial that waits for a worker to read it."""

    trial: int
    queue: str
    at: int
    """When it was sent, in milliseconds."""
    needs_scheduler: bool
    """Whether it would now be parked, as after an upgrade. Parked trials would pass it for ever."""


class UnclosedRound(FrozenModel):
    """A round whose trials have all ended, but whose chord has not closed it."""

    round: int
    chord: str


class JobHealth(FrozenModel):
    """What the reconciler checks to find a job's faults, such as expired leases and lost Celery messages."""

    job: str
    now: int
    """Redis's time, in milliseconds."""
    overdue: bool
    unadvanced_at: str | None = None
    """Set while the job waits for the coordinator. The value changes when the job makes progress."""
    expired: Items[int]
    """The trials whose leases have expired."""
    sent: Items[SentMessage]
    unclosed: UnclosedRound | None = None
