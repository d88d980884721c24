"""What each worker and coordinator reports about itself in its heartbeat."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from nasq.model.base import FrozenModel
from nasq.spec.memory import MB
from nasq.spec.resources import Asset, AssetKind, ResourceRequest, queue_name
from nasq.spec.tools import accelerator_matches

NO_COORDINATOR = "no coordinator is running; start one with `nasq coordinator`"

WHOLE_GPU = 10**9
"""One GPU, in the unit in which shares are booked. It is so fine that rounding never overbooks by 1 MB."""


class Gpu(FrozenModel):
    """One GPU or MIG instance of a worker. Memory is in bytes."""

    id: str
    """Its UUID, or else its host and index. Every worker that can reach the GPU gives it the same id."""
    device: str
    """Its name in CUDA_VISIBLE_DEVICES."""
    index: int | None = None
    """Its index in nvidia-smi, or that of a MIG instance's GPU, if the driver lists it."""
    parent: str = ""
    """For a MIG instance, its GPU's UUID."""
    accelerator: str | None = None
    memory: int | None = None
    reserved: int = 0
    """The memory that the driver keeps for itself."""
    memory_cap: int | None = None
    """The most memory that the worker's owner lets trials book."""
    real: bool = False
    """Whether the driver lists it. Otherwise it was declared with `--gpus`."""
    shares_main_memory: bool = False
    """Whether `memory` was declared for a real GPU that has none of its own, such as a Jetson's."""
    trouble: str | None = None
    """Why no trial can use it for now."""
    one_process: bool = False
    """Whether its compute mode lets only one process use it, so that it cannot be shared."""
    ignores_foreign: bool = False
    """Whether the worker's owner has said that other programs' memory must not keep trials away."""

    @property
    def card(self) -> str:
        """The id of the physical GPU, which the MIG instances of one GPU have in common."""
        return self.parent or self.id

    @property
    def capacity(self) -> int:
        """The memory that trials can book while no other program uses the GPU, or 0 if that is not known."""
        return self.capacity_beside(0)

    def capacity_beside(self, foreign: int) -> int:
        """Return the memory that trials can book while programs outside nasq hold `foreign` bytes."""
        usable = max((self.memory or 0) - self.reserved - foreign, 0)
        return min(usable, self.memory_cap or usable)

    def is_model(self, accelerators: Sequence[str]) -> bool:
        """Whether this GPU is of one of the models that a trial names. Without names, any GPU is."""
        model = self.accelerator or ""
        return not accelerators or any(accelerator_matches(each, model, self.memory) for each in accelerators)

    def describe(self) -> str:
        name = self.device
        if self.index is not None and not self.parent:
            name = str(self.index)
        text = f"{name}: {self.accelerator or 'model unknown'}"
        if self.memory:
            text += f", {self.memory / 2**30:.0f} GiB"
        if self.memory_cap:
            text += f", capped at {self.memory_cap / 2**30:.3g} GiB"
        if not self.real:
            text += ", declared and not checked"
        return text


class Pool(FrozenModel):
    """Cores, or MB of main memory, that trials book. Workers that have the same ones give the same id."""

    id: str = ""
    size: int = 0


class Preparation(FrozenModel):
    """How far a worker is with an asset that is not ready."""

    kind: AssetKind
    progress: str | None = None
    failure: str | None = None
    """Why its last try failed."""
    jobs_until: int = 0
    """The `started_at` of the newest job that then wanted it. For a later job, the worker tries again."""


class Member(FrozenModel):
    """A worker or a coordinator, as its heartbeat describes it. A coordinator has no slots."""

    id: str
    """Unique to this run of the process, unlike the name."""
    name: str
    host: str
    fleet: str
    nasq_version: str | None = None
    """The release that it runs. Those before 0.3.0 do not say."""
    slots: int = 0
    cpu_slots: int | None = None
    """How many of its slots trials without GPUs may hold, if not all."""
    tools: list[str] = []
    builds_for: list[str] = []
    """The tools for which it builds the environments of jobs with `requirements` or an `image`."""
    containers: str | None = None
    """Its container runtime."""
    assets: list[str] = []
    """The names of the assets that are ready. An environment's is a key of `transports`, `alone` and
    `gpu_trouble` too."""
    preparing: dict[str, Preparation] = {}
    data: list[str] = []
    """The names of the data that it declares."""
    labels: list[str] = []
    reserved: bool = False
    """Whether it takes only trials that name one of its labels."""
    gpus: list[Gpu] = []
    cores: Pool = Pool()
    memory: Pool = Pool()
    lease_seconds: float = 30
    machine: str = ""
    """An id shared by workers with the same loopback interface and memory. Each container has its own."""
    kernel: str = ""
    """An id shared by all workers of one computer, even in different containers."""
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
    draining: bool = False
    """Whether a user has drained it. This comes from the ledger, and not from the heartbeat."""
    gpu_trouble: dict[str, str] = {}
    """By tool, why it takes no GPU trials for now."""

    @property
    def queues(self) -> list[str]:
        """The Celery queues that this worker shares with other workers.

        It still reads the GPU queues while its GPUs are broken, and moves their trials to the pending queue,
        where they wait for a working GPU. A reserved worker reads none, since trials with labels go straight
        to the pending queue.
        """
        if self.reserved:
            return []
        hardware = ["cpu"]
        if self.gpus or self.gpu_trouble:
            hardware.append("gpu")
        return [queue_name(tool, each) for tool in self.tools for each in hardware]

    def served_queues(self, in_use: Iterable[str]) -> list[str]:
        """Return the queues, as users see them, whose trials it can run: its own and any of `in_use`.

        The trials that ask for a GPU model have a queue of that name, but their messages use the `gpu` queue.
        """
        models = sorted({gpu.accelerator for gpu in self.gpus if gpu.accelerator and not self.reserved})
        of_models = [queue_name(tool, model) for tool in self.tools for model in models]
        own = sorted(self.queues + of_models, key=lambda queue: self.tools.index(queue.split(".")[1]))
        return list(filter(self._serves, dict.fromkeys([*own, *in_use])))

    def _serves(self, queue: str) -> bool:
        _, tool, hardware = queue.split(".")
        if tool not in self.tools:
            return False
        if hardware == "cpu":
            return True
        if hardware == "gpu":
            return bool(self.working_gpus(tool))
        return bool(self.working_gpus(tool, [hardware]))

    @cached_property
    def largest_gpu(self) -> int:
        """The capacity of its largest GPU, or -1 if it has none."""
        return max((gpu.capacity for gpu in self.gpus), default=-1)

    def has(self, name: str) -> bool:
        """Whether it has a tool, or an asset that it has prepared."""
        return name in self.tools or name in self.assets

    def as_if_built(self, request: ResourceRequest) -> "Member":
        """Return this worker as it will be once it has prepared those of a trial's assets that it can."""
        builds = request.tool in self.builds_for and (self.containers or not request.image)
        names = [asset.name for asset in request.assets if builds or asset.kind == "data"]
        if not names:
            return self
        return self.model_copy(update={"assets": [*self.assets, *names]})

    def failed_asset(self, request: ResourceRequest, started_at: int = 0) -> Asset | None:
        """Return an asset of a trial that it has failed to prepare since the job's `started_at`, if any."""
        for asset in request.assets:
            status = self.preparing.get(asset.name)
            if status and status.failure and status.jobs_until >= started_at:
                return asset
        return None

    def pool_needs(self, request: ResourceRequest) -> list[tuple[Pool, int]]:
        """Return how much of its cores and of its memory one replica books, if it names any."""
        needs = []
        if request.cpus:
            needs.append((self.cores, request.cpus))
        if request.memory:
            needs.append((self.memory, math.ceil(request.memory / MB)))
        return needs

    def working_gpus(self, environment: str, accelerators: Sequence[str] = ()) -> list[Gpu]:
        if environment in self.gpu_trouble:
            return []
        return [gpu for gpu in self.gpus if not gpu.trouble and gpu.is_model(accelerators)]

    @property
    def own_queue(self) -> str:
        """The queue through which the scheduler sends trials to this worker alone."""
        return f"nasq.worker-{self.id}"


class GpuShare(NamedTuple):
    """The part of one GPU that a replica books, in units of which `WHOLE_GPU` is all of it."""

    id: str
    share: int
    limit: int = WHOLE_GPU
    """The most that all trials together may then have booked of this GPU."""
    accelerator: str | None = None


class Allocation(NamedTuple):
    """Where one replica runs: a slot of this worker, and these GPUs."""

    worker: Member
    gpus: list[GpuShare]


def gpu_troubles(by_tool: Mapping[str, str], by_gpu: Iterable[str | None]) -> list[str]:
    """Describe a worker's GPU faults. Each description is a phrase to put after the worker's name."""
    troubles = []
    for cause in dict.fromkeys(by_tool.values()):
        tools = ", ".join(tool for tool in by_tool if by_tool[tool] == cause)
        troubles.append(f"takes no GPU trials for {tools}: {cause}")
    return troubles + [f"leaves a GPU unused: {cause}" for cause in dict.fromkeys(by_gpu) if cause]
