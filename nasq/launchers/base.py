"""What a launcher is given, and what it gives back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from nasq.spec.trial import TrialJobSpec
from nasq.spec.values import Params

Transports = tuple[Literal["gloo", "mpi"], ...]


@dataclass(frozen=True)
class Transport:
    """What a worker found for a tool's ranks to meet through."""

    kind: Literal["gloo", "mpich", "openmpi"]
    mpiexec: str | None = None


@dataclass(frozen=True)
class Replica:
    address: str
    """The IPv4 address at which the other replicas reach it."""
    ports: list[int]
    node: int
    """Counts from 0. A machine's replicas share a node, but one with GPUs has its own.

    It sees only its own GPUs, so scripts that pick a device by their local rank need that to be 0.
    """

    def at(self, port: int = 0) -> str:
        """`host:port` for one of its ports, by index."""
        return f"{self.address}:{self.ports[port]}"


@dataclass(frozen=True)
class Request:
    job: TrialJobSpec
    params: Params
    metric: str
    python: str
    """The worker's interpreter for this tool."""
    rank: int
    replicas: list[Replica]
    interface: str | None = None
    """The network interface that has this replica's address."""
    transport: Transport | None = None

    @property
    def world_size(self) -> int:
        return len(self.replicas)

    @property
    def node(self) -> int:
        return self.replicas[self.rank].node

    @property
    def local_rank(self) -> int:
        return sum(replica.node == self.node for replica in self.replicas[: self.rank])

    @property
    def local_size(self) -> int:
        return sum(replica.node == self.node for replica in self.replicas)


@dataclass(frozen=True)
class Launch:
    command: list[str] | None
    """None for a rank that runs only servers."""
    env: dict[str, str] = field(default_factory=dict)
    """Variables that go on top of the worker's and the job's own."""
    defaults: dict[str, str] = field(default_factory=dict)
    """Variables that the worker's and the job's own may override."""
    servers: dict[str, "Launch"] = field(default_factory=dict)
    """By name, programs that run beside the command and end with it, or else with rank 0."""
    follows: bool = False
    """Whether the command is stopped once rank 0 has succeeded."""


class Launcher(ABC):
    modules: tuple[str, ...] = ()
    """What the tool's interpreter must be able to import, for a worker to serve it unasked."""
    transports: Transports = ()
    """Its ranks meet through the first of these that a worker has. With none, they need only addresses."""
    preload: tuple[str, ...] = ()
    """The libraries that a template imports for every function trial of the tool."""
    per_attempt: tuple[str, ...] = ()
    """Its variables that differ from trial to trial, and that no library reads as it is imported."""

    @abstractmethod
    def launch(self, request: Request) -> Launch: ...

    def ports(self, job: TrialJobSpec) -> int:
        """How many free ports each replica gets. The first is the one in NASQ_PEERS."""
        return 1

    def explain(self, request: Request, output: str) -> str | None:
        """The cause of a failure, where the end of the output shows one that it does not name."""
        return None
