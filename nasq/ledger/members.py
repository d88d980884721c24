"""The workers and coordinators of a fleet, as they describe themselves."""

from itertools import pairwise

from pydantic import Json

from nasq.ledger.messages import Items, JobRef, Message, Table
from nasq.spec.trial import Need, queue_name


class Gpu(Message):
    id: str
    """The same for every worker that can reach this card: its UUID, or host and index."""
    device: str
    """Its name in CUDA_VISIBLE_DEVICES."""
    accelerator: str | None = None


class Member(Message):
    """A worker, or with no slots a coordinator."""

    id: str
    """New at each start, unlike the name."""
    name: str
    host: str
    fleet: str
    slots: int = 0
    tools: list[str] = []
    gpus: list[Gpu] = []
    lease_seconds: float = 30
    machine: str = ""
    """The same for workers that share loopback and shared memory. Containers of one host differ."""
    transports: dict[str, str] = {}
    """By tool, how its ranks meet: gloo, mpich or openmpi. The others need only each other's addresses."""
    alone: dict[str, str] = {}
    """The tools that it can run only with one replica, each with the cause."""
    store: str = "none"
    """Its artifact store's id."""
    artifacts: str = ""
    """That store's folder or URL."""
    trouble: str | None = None
    """Why it takes no trials for now."""

    @property
    def queues(self) -> list[str]:
        """The queues that this worker shares with others."""
        models = sorted({gpu.accelerator for gpu in self.gpus if gpu.accelerator})
        hardware = ["cpu", "gpu", *models] if self.gpus else ["cpu"]
        return [queue_name(tool, each) for tool in self.tools for each in hardware]

    @property
    def own_queue(self) -> str:
        return f"nasq.worker-{self.id}"


class Seat(Message):
    """Where one replica runs: a slot of this worker, and these GPUs."""

    worker: Member
    gpus: list[Gpu]


class Parked(JobRef):
    trial: int
    revision: int
    need: Json[Need]
    priority: int
    slots_held: int = 0
    """By its job, for this stage."""
    last_start: int = 0
    sent_to: str | None = None
    """The queue that its message is on its way through, if any."""


class Fleet(Message):
    """Everyone who uses this Redis, embedded fleets included, at one moment."""

    live: Items[Json[Member]]
    gone: Items[Json[Member]]
    parked: Items[Parked]
    busy: Table[int]
    """Slots in use, by worker id."""
    loads: Table[int]
    """Thousandths in use, by GPU id."""

    def workers(self, fleet: str) -> list[Member]:
        return [member for member in self.live if member.fleet == fleet and member.slots]

    def at_work(self, fleet: str) -> list[Member]:
        return [worker for worker in self.workers(fleet) if not worker.trouble]

    def has_coordinator(self, fleet: str) -> bool:
        return any(member.fleet == fleet and not member.slots for member in self.live)


def apart(workers: list[Member]) -> list[str]:
    """A warning, if the workers of one fleet do not all have the same artifact store."""
    for one, other in pairwise(sorted(workers, key=lambda worker: worker.fleet)):
        if one.fleet == other.fleet and one.store != other.store:
            return [
                f"worker {one.name} keeps files in {one.artifacts}, and {other.name} in another place, "
                f"{other.artifacts}; checkpoints and models reach other machines only if NASQ_ARTIFACTS "
                "names one bucket or shared folder"
            ]
    return []
