"""A snapshot of the workers, their bookings and the head of the pending queue: `lua/lib/fleet.lua`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Json

from nasq.model.base import FrozenModel, Items, JobRef, Table
from nasq.model.members import Member
from nasq.policies.blame import WorkerTally
from nasq.spec.resources import ResourceRequest
from nasq.spec.stages import Priority


def _as_table(given: Any) -> Any:
    """Convert a hash as Redis gives it, a list of fields and values."""
    if isinstance(given, list):
        return dict(zip(given[::2], given[1::2], strict=True))
    return given


Counters = Annotated[dict[str, int], BeforeValidator(_as_table)]


class Booking(FrozenModel):
    """What one replica of a trial holds."""

    worker: str
    """The worker's id."""
    shares: Table[int] = {}
    """Its share of each GPU, by the GPU's id."""
    pools: Table[int] = {}
    """Its cores and its MB of main memory, by `Pool.id`."""
    exclusive: bool = False
    """Whether it has its machine to itself."""
    job_priority: int = 0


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


class FleetSnapshot(FrozenModel):
    """The workers and coordinators on one Redis at one moment, and the slots and GPUs that trials hold.

    It covers every fleet, including the embedded ones.
    """

    live: list[Member]
    gone: list[Member] = []
    pending: Items[PendingTrial] = []
    """The first few trials of each kind in the pending queue."""
    busy: Counters = {}
    """How many slots trials hold, by worker id."""
    busy_without_gpus: Counters = {}
    """How many of those have no GPU, for the workers that have a limit on them."""
    busy_training: Counters = {}
    """How many slots train trials hold, and trainers that wait for their models to be measured."""
    loads: Counters = {}
    """The share of each GPU that trials hold, by GPU id."""
    pools: Counters = {}
    """The cores and the MB of main memory that trials hold, by `Pool.id`."""
    foreign: Counters = {}
    """The bytes of each GPU's memory that are held outside those shares, by GPU id."""
    exclusive: Counters = {}
    """How many replicas of an exclusive trial each machine has, by `Member.kernel`."""
    preempted: Items[Booking] = []
    """The bookings of the trials that are stopping to make room for others."""

    def workers(self, fleet: str) -> list[Member]:
        return [member for member in self.live if member.fleet == fleet and member.slots]

    def latest(self, member: Member) -> Member:
        """Return a worker or coordinator as its last heartbeat described it, or `member` if it is not live.

        A slot's process needs this because its own copy dates from when the worker started.
        """
        return next((each for each in self.live + self.gone if each.id == member.id), member)

    def available_workers(self, fleet: str) -> list[Member]:
        """Return the live workers of a fleet that take trials now."""
        return [worker for worker in self.workers(fleet) if not worker.trouble]

    def has_coordinator(self, fleet: str) -> bool:
        return any(member.fleet == fleet and not member.slots for member in self.live)


class RunningTrial(FrozenModel):
    """A trial that holds slots, with the facts by which the scheduler chooses which trials to preempt."""

    job: str
    trial: int
    attempt: int
    job_priority: int = 0
    is_search: bool = True
    started_at: int = 0
    """When its attempt started, in milliseconds."""
    is_stopping: bool = False
    """Whether it has been cancelled or pruned, and so ends soon in any case."""
    bookings: list[Booking]


class Holder(FrozenModel):
    """A trial that holds slots, with its job's name and owner."""

    job: str
    name: str
    owner: str | None = None
    trial: int
    bookings: Items[Booking]
