"""What each worker and coordinator reports about itself in its heartbeat, and a snapshot of them all."""

from collections.abc import Iterable, Mapping
from itertools import pairwise

from pydantic import Json

from nasq.ledger.messages import Items, Message, PendingTrial, Table
from nasq.spec.resources import queue_name
from nasq.spec.tools import accelerator_matches

NO_COORDINATOR = "no coordinator is running; start one with `nasq coordinator`"


class Gpu(Message):
    """One GPU or MIG instance of a worker."""

    id: str
    """Its UUID, or else its host and index. Every worker that can reach the GPU gives it the same id."""
    device: str
    """Its name in CUDA_VISIBLE_DEVICES."""
    accelerator: str | None = None
    memory: int | None = None
    """In bytes."""
    real: bool = False
    """Whether the driver lists it. Otherwise it was declared with `--gpus`."""
    trouble: str | None = None
    """Why no trial can use it for now."""

    def is_model(self, accelerator: str | None) -> bool:
        """Whether this GPU is of the model that `accelerator` asks for. None accepts any GPU."""
        return not accelerator or accelerator_matches(accelerator, self.accelerator or "", self.memory)

    def describe(self) -> str:
        size = f", {self.memory / 2**30:.0f} GiB" if self.memory else ""
        trust = "" if self.real else ", declared and not checked"
        return f"{self.device}: {self.accelerator or 'model unknown'}{size}{trust}"


class Member(Message):
    """A worker or a coordinator, as its heartbeat describes it. A coordinator has no slots."""

    id: str
    """Unique to this run of the process, unlike the name."""
    name: str
    host: str
    fleet: str
    slots: int = 0
    tools: list[str] = []
    gpus: list[Gpu] = []
    lease_seconds: float = 30
    machine: str = ""
    """An id shared by workers with the same loopback interface and memory. Each container has its own."""
    transports: dict[str, str] = {}
    """For each tool, the library that connects the replicas of a trial: gloo, mpich or openmpi.

    The replicas of other tools need only each other's addresses.
    """
    alone: dict[str, str] = {}
    """The tools that the worker can run only with one replica, each with the cause."""
    store: str = "none"
    """The id of the worker's artifact store."""
    artifacts: str = ""
    """That store's folder or URL."""
    trouble: str | None = None
    """Why the worker takes no trials for now."""
    gpu_trouble: dict[str, str] = {}
    """By tool, why it takes no GPU trials for now."""

    @property
    def queues(self) -> list[str]:
        """The Celery queues that this worker shares with other workers.

        It still reads the GPU queues while its GPUs are broken, and moves their trials to the pending queue,
        where they wait for a working GPU.
        """
        models = sorted({gpu.accelerator for gpu in self.gpus if gpu.accelerator})
        hardware = ["cpu", "gpu", *models] if self.gpus or self.gpu_trouble else ["cpu"]
        return [queue_name(tool, each) for tool in self.tools for each in hardware]

    def serves(self, queue: str) -> bool:
        """Whether this worker can run the trials of a Celery queue.

        It needs the tool that the queue's name gives, and for a GPU queue a working GPU of the right model.
        """
        _, tool, hardware = queue.split(".")
        gpus = self.working_gpus(tool, None if hardware == "gpu" else hardware)
        return tool in self.tools and (hardware == "cpu" or bool(gpus))

    def working_gpus(self, tool: str, accelerator: str | None) -> list[Gpu]:
        gpus = [] if tool in self.gpu_trouble else self.gpus
        return [gpu for gpu in gpus if not gpu.trouble and gpu.is_model(accelerator)]

    @property
    def own_queue(self) -> str:
        """The queue through which the scheduler sends trials to this worker alone."""
        return f"nasq.worker-{self.id}"


class Allocation(Message):
    """Where one replica runs: a slot of this worker, and these GPUs."""

    worker: Member
    gpus: list[Gpu]


class FleetSnapshot(Message):
    """The workers and coordinators on one Redis at one moment, and the slots and GPUs that trials hold.

    It covers every fleet (group of workers and coordinators), including the embedded ones that commands such
    as `nasq run` start for themselves.
    """

    live: Items[Json[Member]]
    gone: Items[Json[Member]]
    pending: Items[PendingTrial]
    busy: Table[int]
    """How many slots trials hold, by worker id."""
    loads: Table[int]
    """How many thousandths of each GPU trials hold, by GPU id."""

    def workers(self, fleet: str) -> list[Member]:
        return [member for member in self.live if member.fleet == fleet and member.slots]

    def latest(self, member: Member) -> Member:
        """Return a worker or coordinator as its last heartbeat described it, or `member` if it is not live.

        A slot's process needs this because its own copy dates from when the worker started.
        """
        return next((each for each in self.live if each.id == member.id), member)

    def available_workers(self, fleet: str) -> list[Member]:
        """Return the live workers of a fleet that take trials now."""
        return [worker for worker in self.workers(fleet) if not worker.trouble]

    def has_coordinator(self, fleet: str) -> bool:
        return any(member.fleet == fleet and not member.slots for member in self.live)


def gpu_troubles(by_tool: Mapping[str, str], by_gpu: Iterable[str | None]) -> list[str]:
    """Describe a worker's GPU faults. Each description is a phrase to put after the worker's name."""
    return [
        f"takes no GPU trials for {', '.join(tool for tool in by_tool if by_tool[tool] == cause)}: {cause}"
        for cause in dict.fromkeys(by_tool.values())
    ] + [f"leaves a GPU unused: {cause}" for cause in dict.fromkeys(by_gpu) if cause]


def store_mismatch_warnings(workers: list[Member]) -> list[str]:
    """Return a warning if the workers of one fleet do not all have the same artifact store."""
    for one, other in pairwise(sorted(workers, key=lambda worker: worker.fleet)):
        if one.fleet == other.fleet and one.store != other.store:
            return [
                f"worker {one.name} keeps files in {one.artifacts}, and {other.name} in another place, "
                f"{other.artifacts}; checkpoints and models reach other machines only if NASQ_ARTIFACTS "
                "names one bucket or shared folder"
            ]
    return []
