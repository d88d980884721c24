"""What the ledger asks its caller to publish, and what it tells workers and the reconciler."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Json

from nasq.spec.job import Stage
from nasq.spec.trial import ResourceRequest

SHARED_FLEET = ""
"""The fleet of a job that is not run by an embedded one."""

_T = TypeVar("_T")
# Lua has one empty table, which Redis writes as either JSON container.
Items = Annotated[list[_T], BeforeValidator(lambda items: items or [])]
Table = Annotated[dict[str, _T], BeforeValidator(lambda table: table or {})]


class Message(BaseModel):
    model_config = ConfigDict(frozen=True)


class JobRef(Message):
    job: str
    fleet: str


class Header(Message):
    """A train trial's place in the header of its round's chord."""

    round: int
    chord: str
    index: int


class Delivery(JobRef):
    trial: int
    stage: Stage
    queue: str | None = None
    """None for a trial that has ended: the coordinator answers its header."""
    priority: int = 0
    """0 for a train trial, 1 for a search trial given by hand or run before, 2 for the rest."""
    turn: Literal["now", "next"] | None = None
    """`now` when another job's trial has given way to it, and `next` for the one that did."""
    rank: int = 0
    header: Header | None = None


class Chord(JobRef):
    round: int
    id: str
    header: Items[Delivery]


class Withdrawal(JobRef):
    """A message that has been overtaken. If it is read all the same, it does no harm."""

    trial: int
    queue: str


class Outbox(Message):
    withdrawn: Items[Withdrawal] = []
    deliveries: Items[Delivery] = []
    chord: Chord | None = None
    dropped_chords: Items[str] = []
    advance: JobRef | None = None
    place: bool = False
    """A parked trial may now have room."""

    @property
    def is_routine(self) -> bool:
        """Whether nothing in it has a right to the slot that has just come free."""
        others = self.withdrawn or self.chord or self.dropped_chords or self.place
        return not others and all(each.priority == 2 and not each.turn for each in self.deliveries)


class Source(Message):
    """The search trial whose checkpoints a train trial starts with."""

    trial: int
    attempts: int
    saved: Items[str]


class Files(Message):
    saved: Items[str] = []
    """With S3, the manifests that earlier attempts left."""
    stray: bool = False
    """Whether an earlier attempt was lost, and so may still be writing."""
    source: Source | None = None


class Lease(Message):
    job: str
    trial: int
    token: str
    attempt: int
    stage: Stage
    params: Json[dict[str, Any]]
    metrics: Json[dict[str, float]]
    """The last values from earlier attempts."""
    revision: int
    code: str
    files: Files
    cards: Json[Items[str]]
    rank: int = 0
    gang: Json[list[str]] | None = None
    """Its workers' names by rank, for a trial of several replicas."""


class NoRoom(Message):
    """The claim did not name room that is free and that nobody is in line for, or the trial is a gang."""

    need: Json[ResourceRequest]
    priority: int


class Gathering(Message):
    """The seat is this claim's, and other seats of its gang are still unclaimed."""


class TrialStatus(Message):
    """Where a trial stands for a message that does not, or no longer, hold its lease."""

    state: str
    header: bool = False
    """Whether a chord is waiting for this very message."""
    name: str | None = None
    """The job's. This and the rest are for Flower."""
    round: int | None = None
    metric: str | None = None
    value: float | None = None
    reason: str | None = None

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")


class RungReport(Message):
    """How a search trial stands at the rungs of early stopping."""

    marks: list[tuple[int, int, float]]
    """Rising: a rung, the first step at or past it, and the score there."""
    step: int
    factor: int
    doubtful: bool
    """Whether it may yet turn out to break a constraint."""


class Progress(Message):
    """What an attempt has reported since the ledger last heard from it."""

    metrics: dict[str, float] | None = None
    value: float | None = None
    steps: dict[tuple[int, str], float] = {}
    climb: RungReport | None = None
    log_tail: bytes = b""
    log_end: int | None = None
    trouble: str | None = None
    """What holds the attempt up, if that has changed. Empty once nothing does."""


class Outcome(Message):
    """How an attempt ended. `queued` hands the trial back, and with a reason uses up an attempt.

    `dismissed` is for one that stopped because the ledger said so: it has no say in the trial's outcome.
    """

    state: Literal["succeeded", "stopped", "infeasible", "failed", "queued", "dismissed"]
    reason: str | None = None
    score: float | None = None
    """The value, negated where higher is better."""
    at: float | None = None
    """When it came about, on this machine's steady clock. It tells which rank failed first."""


class Started(Message):
    trial: int
    params: Json[dict[str, Any]]


class Ended(Message):
    trial: int
    state: str
    metrics: Json[dict[str, float]]


class HistoryPage(Message):
    """A page of a job's search trials, for its sampler. It holds none if no proposals are wanted."""

    wanted: int
    trials: int
    """The last id that the page covers."""
    started: Items[Started]
    ended: Items[Ended]
    more: bool = False


class Sent(Message):
    trial: int
    queue: str
    at: int
    shared: bool
    """False when the message went to one worker's own queue."""


class UnclosedRound(Message):
    round: int
    chord: str


class JobHealth(Message):
    """Whatever about a job might need a repair."""

    job: str
    now: int
    overdue: bool
    stalled_at: str | None = None
    """Set while the job waits for the coordinator; it changes as the job moves."""
    expired: Items[int]
    sent: Items[Sent]
    unclosed: UnclosedRound | None = None
