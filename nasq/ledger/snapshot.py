"""A snapshot of the workers, their bookings and the head of the pending queue: `lua/lib/fleet.lua`."""

from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator

from nasq.ledger.members import Member
from nasq.ledger.messages import Items, Message, PendingTrial, Table

_DRAINING = "it is draining"


def _as_table(given: Any) -> Any:
    """Convert a hash as Redis gives it, a list of fields and values."""
    return dict(zip(given[::2], given[1::2], strict=True)) if isinstance(given, list) else given


Counters = Annotated[dict[str, int], BeforeValidator(_as_table)]


class Booking(Message):
    """What one replica of a trial holds."""

    worker: str
    """The worker's id."""
    shares: Table[int] = {}
    """Its share of each GPU, by the GPU's id."""
    exclusive: bool = False
    """Whether it has its machine to itself."""
    job_priority: int = 0


class FleetSnapshot(Message):
    """The workers and coordinators on one Redis at one moment, and the slots and GPUs that trials hold.

    It covers every fleet (group of workers and coordinators), including the embedded ones that commands such
    as `nasq run` start for themselves.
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


class RunningTrial(Message):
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


class Holder(Message):
    """A trial that holds slots, with its job's name and owner."""

    job: str
    name: str
    owner: str | None = None
    trial: int
    bookings: Items[Booking]


class Roster(NamedTuple):
    """The members of all fleets, as of one version of their list. Redis sends it only when it has changed."""

    version: str = ""
    members: tuple[Member, ...] = ()


class RosterCache:
    """Holds the last roster that a process has read. It is safe to share between threads."""

    def __init__(self) -> None:
        self.roster = Roster()

    def snapshot(self, known: Roster, reply: dict[str, Any]) -> FleetSnapshot:
        """Build a snapshot from the reply to a request that named the version of `known`."""
        if "members" in reply:
            members = (_parse_member(each, frozenset(reply["draining"])) for each in reply["members"])
            self.roster = known = Roster(
                reply.get("version", ""), tuple(sorted(members, key=_smallest_first))
            )
        expired = set(reply["expired"])
        live = [member for member in known.members if member.id not in expired]
        gone = [member for member in known.members if member.id in expired]
        return FleetSnapshot.model_validate(reply | {"live": live, "gone": gone})


@lru_cache(maxsize=4096)
def _parse_member(text: str, draining: frozenset[str]) -> Member:
    member = Member.model_validate_json(text)
    if member.slots and member.name in draining:
        return member.model_copy(update={"draining": True, "trouble": _DRAINING})
    return member


def _smallest_first(member: Member) -> tuple[int, str]:
    """Order workers as the scheduler tries them, so that large GPUs stay free for large trials."""
    return member.largest_gpu, member.id
