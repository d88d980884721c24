"""What the ledger's commands answer, and what workers tell it about their attempts."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Json, SecretStr, SkipValidation

from nasq.policies.blame import Blame, WorkerTally
from nasq.policies.promotion import Completion
from nasq.policies.pruning import RungReport
from nasq.policies.result import Result
from nasq.policies.retention import OpenRound
from nasq.policies.retry import RULES, Cause, Escalation, NextState, Retry
from nasq.spec.job import StageName
from nasq.spec.resources import ResourceRequest
from nasq.spec.stages import Priority

SHARED_FLEET = ""
"""The fleet id of jobs that run on the shared workers, not on workers that a client started for itself."""

COORDINATOR_QUEUE = "nasq.coordinator"

_T = TypeVar("_T")
# Lua has one empty table, which Redis writes as either JSON container.
Items = Annotated[list[_T], BeforeValidator(lambda items: items or [])]
Table = Annotated[dict[str, _T], BeforeValidator(lambda table: table or {})]

LeaseStatus = Literal["keep", "done", "stopped", "preempted", "cancelled", "lost"]
"""What a worker must do with its attempt: `keep` running it, or else stop it.

`done`: rank 0 has succeeded. `stopped`: the trial was pruned. `preempted`: a trial of higher priority needs
its place. `cancelled`: the trial was cancelled, or another rank has ended the gang. `lost`: the lease has
expired, and another worker may run the trial.
"""


class Message(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class JobRef(Message):
    job: str
    fleet: str


class ActiveJob(JobRef):
    """A job that has anything left to do."""

    has_budget: bool
    """Whether it has a `deadline` or `max_gpu_hours`."""
    has_requirements: bool
    revision: int
    started_at: int
    """When it was submitted or last resumed, in milliseconds."""


class CodeVersion(Message):
    """The code and the spec that a job has had between two `resume --update`s."""

    digest: str | None = None
    """None for a job that was imported."""
    spec: Json[dict[str, Any]]
    left_out: Json[dict[str, str]] = {}
    git: Json[dict[str, Any]] = {}
    """Its `git_commit` and `git_dirty`, as far as they are known."""
    is_wanted_one: bool = True
    """False if the version that was asked for was not kept, and this is the latest."""


# The outbox


class ChordRef(JobRef):
    """The Celery chord with which a round was fired."""

    round: int
    chord: str


class Header(ChordRef):
    """A train trial's place among the parallel tasks of a chord."""

    index: int


class Delivery(JobRef):
    """A trial's Celery message."""

    trial: int
    stage: StageName
    queue: str = COORDINATOR_QUEUE
    """The coordinator gets those that no worker must run, and reports their states to Celery and Flower."""
    priority: Priority | None = None
    """Its priority in a shared queue."""
    rank: int = 0


class Chord(ChordRef):
    """A round to publish."""

    header: Items[Delivery]


class Outbox(Message):
    """The work that a ledger command leaves to its caller, such as Celery messages to publish or remove.

    The caller does this work by passing the outbox to `OutboxRunner.apply`.
    """

    withdrawn: Items[Delivery] = []
    """Messages to remove from their queues. It does no harm if a worker reads one first."""
    deliveries: Items[Delivery] = []
    chord: Chord | None = None
    dropped_chords: Items[str] = []
    advance: JobRef | None = None
    """A job that needs the coordinator."""
    undecided: str | None = None
    """A job with a round whose best trials are not yet chosen. It makes no search trials until they are."""
    place: bool = False
    """Whether a pending trial may now have room."""

    @property
    def is_routine(self) -> bool:
        """Whether the outbox can be applied in the background, while the worker reads its next message.

        That is so if none of the outbox's trials should get the slot that was just freed.
        """
        others = self.withdrawn or self.chord or self.dropped_chords or self.place or self.undecided
        return not others and all(each.priority == Priority.NORMAL for each in self.deliveries)


# Answers to a claim


class SavedManifest(Message):
    """The S3 manifest that lists one rank's files."""

    key: str
    attempt: int


class ParentFiles(Message):
    """The search trial whose checkpoints a train trial starts with."""

    trial: int
    attempts: int
    saved: Json[list[SavedManifest]] = []
    discarded: bool = False


class Files(Message):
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


class Retention(Message):
    """What `policies/retention.py` needs to decide which of a job's search trials keep their files."""

    keep: int
    contenders: Items[Completion]
    undecided: Items[OpenRound] = []


class Lease(Message):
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
    metrics: Json[dict[str, float]]
    """The metrics of the result that earlier attempts have left."""
    origins: Json[dict[str, dict[str, int | float]]] = {}
    """The other fields of that result."""
    measured: Json[dict[str, float]] = {}
    """The metrics of its measure trial."""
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


class PendingTrial(JobRef):
    """A trial in the pending queue, with the facts by which the scheduler orders and places it."""

    trial: int
    job_priority: int = 0
    priority: Priority
    has_run: bool = False
    slots_held: int = 0
    """How many slots its job's trials of the same stage hold, or are about to."""
    last_start: int = 0
    """When its job last started a trial of that stage, in milliseconds."""
    needs_largest_gpu: bool = False
    """Whether it has run out of memory with a GPU to itself."""
    failed_on: Json[list[str]] = []
    """The names of the workers on which it has failed."""
    failed_ago: float = 0
    """The seconds since it last failed."""
    tallies: Items[WorkerTally] = []
    """Its stage's tally on each worker. Unless it has failed, only on those that are blamed."""
    request: Json[ResourceRequest]
    kind: str
    """The same for its job's trials that ask for the same resources, and failed on the same workers."""
    is_parked: bool = True
    """False while a cancelled attempt of it is still stopping."""
    times_alone: bool = False
    """Whether it is exclusive for the sake of a timing, though its job has not asked for that."""
    has_more_behind: bool = False
    """Whether it is the last trial of its kind that was read, though more of them wait."""


class Gathering(Message):
    """The answer to a worker's request to start one replica of a trial, when it must wait for the others.

    This worker now holds its slot and GPUs, but some other replicas' workers have not yet claimed theirs.
    """


class TrialStatus(Message):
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


# From a worker


class GpuPeak(Message):
    """The most memory that a rank has held on one GPU, and that GPU's capacity, in bytes."""

    memory: int
    capacity: int


class Progress(Message):
    """What an attempt has reported since the ledger last heard from it."""

    result: SkipValidation[Result] | None = None
    value: float | None = None
    step: int | float | None = None
    """The value and the step of the job's metric in that result."""
    warnings: list[str] = []
    has_output: bool | None = None
    """Whether a train trial that has ended has left any file in its output folder."""
    attributes: dict[str, Any] = {}
    suggested: dict[str, Any] = {}
    steps: dict[tuple[int | float, str], float] = {}
    drops: int = 0
    """How often the attempt has removed points from its curves. `steps` then starts again with the others."""
    rungs: SkipValidation[RungReport] | None = None
    prune: str | None = None
    """Why the trial must stop early, if the pruning policy or the trial itself has found that it must."""
    log_tail: bytes = b""
    log_end: int | None = None
    log_base: int | None = None
    """If given, the ledger has the log up to this length, and `log_tail` is all that came after."""
    gpu_peak: GpuPeak | None = None
    trouble: str | None = None
    """What is delaying the attempt. None if that has not changed, and empty once nothing is."""
    stalled: bool = False
    """Whether that trouble is a long silence."""
    wrote_at: float | None = None
    """When the rank last printed or reported, by `time.monotonic`. None if that has not changed."""
    longest_silence: float | None = None
    """The most seconds for which it did neither."""
    manifest: str | None = None
    """The key of the rank's last S3 manifest. It is repeated with the result, so that Redis cannot get the
    result alone if it has come back from an older copy since the manifest was saved."""


class Silence(Message):
    """For how long no rank of a running trial has printed or reported, and what to compare that with."""

    seconds: float
    longest_of_peers: float | None = None
    """The longest silence of the stage's trials that have succeeded, or None if none has."""
    longest_of_search: float | None = None
    """For a train trial, the same of the search trials."""
    stalls: int = 0
    """How many of the trial's attempts have stalled."""


class Outcome(Message):
    """How an attempt, or one rank of it, ended. `policies/retry.py` says what follows from each cause."""

    cause: Cause
    reason: str | None = None
    score: float | None = None
    """The value of a success, negated where higher is better. A measure trial's is 0."""
    other_scores: tuple[float, ...] = ()
    """The same for each of the job's further objectives."""
    at: float | None = None
    """When the attempt or rank ended, by `time.monotonic`. It tells which rank failed first."""
    would_harm_another_worker: bool = False
    """Whether the trial filled its log or its disk, so that it is not tried on another worker."""
    retry: Retry | None = None
    """Whether the trial runs again at the cost of an attempt or at none, whatever `blame` says."""
    blame: Blame | None = None
    """For a failure, whether it is held against the worker."""
    escalation: Escalation | None = None
    """For a trial that ran out of memory or must be timed alone, what its next attempts get."""

    @property
    def state(self) -> NextState:
        """The trial's next state, if it has attempts left."""
        return RULES[self.cause].state


# For the coordinator


class StartedTrial(Message):
    trial: int
    params: Json[dict[str, Any]]


class EndedTrial(Message):
    trial: int
    """The id of its architecture's first trial, which is the measure trial if there was one."""
    is_measurement: bool
    state: str
    metrics: Json[dict[str, float]]
    suggested: Json[dict[str, Any]] = {}


class HistoryCursor(Message):
    """How much of a job's history its sampler has read. The default is none of it."""

    trials: int = 0
    """The id of the last trial."""
    results: int = 0
    """How many measure and search trials have ended."""
    stamp: str = ":"
    """The times of that trial and of the last result, by which the ledger recognizes its own history."""


class HistoryPage(Message):
    """A page of the measure and search trials that have started or ended since a cursor."""

    wanted: bool
    """Whether the job needs more architectures from its sampler. If not, the page is empty."""
    lookahead: int = 0
    room: int = 0
    """How many search trials could start now."""
    remaining: int = 0
    """How many more search trials the budget allows."""
    open_trials: int = 0
    """How many trials that give the sampler a result are queued or running."""
    rolled_back: bool = False
    """Whether the ledger has come back from an older copy, and lacks what the sampler has read so far."""
    cursor: HistoryCursor
    started: Items[StartedTrial]
    ended: Items[EndedTrial]
    abandoned: Items[int] = []
    """On the last page, the first trials of all architectures that were cancelled for good."""
    more: bool = False


class Review(Message):
    """A request to cancel the waiting train trials whose architectures have left the best `size`."""

    size: int
    after: int
    """How many of the job's search trials had ended, other than by a cancel, when the request was made."""
    rounds: int
    """How many of the job's rounds had chosen their architectures by then."""
    revision: int


class UndecidedRound(Message):
    """A training round that has not yet chosen its architectures, and the search trials to choose from."""

    round: OpenRound
    """Its number is 0 if the top is wanted for runners-up, outside the rounds."""
    candidates: Items[Completion]
    stamp: str
    """Changes when the outcome of a training changes the candidates."""


class RoundWork(Message):
    """What the coordinator must do next for a job's training rounds.

    It may have to choose a round's architectures (`undecided`), cancel waiting train trials that are no
    longer among the best (`review`), or start the next round (`can_fire`).
    """

    undecided: bool = False
    review: Review | None = None
    can_fire: bool = False


class Notice(Message):
    """Something that has happened to a job, and that people must be told of."""

    job: str
    name: str
    """Unique among the job's notices."""
    kind: Literal["succeeded", "failed", "cancelled", "stuck", "stalled", "lost", "barred", "doubt"]
    reason: str | None = None
    worker: str | None = None
    stage: StageName | None = None
    trial: int | None = None
    urls: Json[list[SecretStr]]
    """The job's own destinations."""
    sent: str
    """A word for each destination that already has it."""


class ExpiredLease(Message):
    """An attempt whose worker has stopped renewing its lease."""

    attempt: int = 0
    worker: str
    charged: int = 0
    max_attempts: int


class SentMessage(Message):
    """The message of a trial that waits for a worker to read it."""

    trial: int
    queue: str
    at: int
    """When it was sent, in milliseconds."""


class UnclosedRound(Message):
    """A training round whose trials have all ended, but whose Celery chord callback has not closed it."""

    round: int
    chord: str


class JobHealth(Message):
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
