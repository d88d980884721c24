"""The launcher interface, with its input `Request` and its output `Launch`."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from nasq.spec.space import Space
from nasq.spec.trial import TrialJobSpec
from nasq.spec.values import Params

Transports = tuple[Literal["gloo", "mpi"], ...]


@dataclass(frozen=True)
class Transport:
    """The library, found on a worker, through which the ranks of a distributed trial communicate.

    Attributes:
        kind: Gloo, or the implementation of MPI.
        mpiexec: The path of that MPI's `mpiexec`. None for Gloo.
    """

    kind: Literal["gloo", "mpich", "openmpi"]
    mpiexec: str | None = None


@dataclass(frozen=True)
class Replica:
    """The network location of one rank of a trial.

    Attributes:
        address: The IPv4 address at which the other replicas reach this one.
        ports: The replica's free ports, as many as `Launcher.ports` asked for.
        node: The index of the replica's node, from 0. The replicas on one machine share a node, but a replica
            with GPUs is a node of its own. It sees only its own GPUs, so its local rank must be 0 for scripts
            that pick a device by local rank.
    """

    address: str
    ports: list[int]
    node: int

    def at(self, port: int = 0) -> str:
        """Return `host:port` for one of the replica's ports.

        Args:
            port: An index into `ports`, not a port number.
        """
        return f"{self.address}:{self.ports[port]}"


@dataclass(frozen=True)
class Request:
    """A launcher's input: all that it needs to build the command and environment for one rank of a trial.

    Attributes:
        job: The spec of the trials of this stage.
        params: The trial's architecture.
        metric: The name of the metric that the search optimizes.
        python: The path of the worker's Python interpreter for this tool.
        rank: This replica's index in `replicas`.
        replicas: All replicas of the trial, in order of rank.
        interface: The name of the network interface that has this replica's address, if known.
        transport: The communication library that the worker found for the tool, if any.
        space: The job's search space. None if it is learned from an Optuna objective.
        placeholders: The values of the placeholders such as `{nasq.seed}`, by name.
    """

    job: TrialJobSpec
    params: Params
    metric: str
    python: str
    rank: int
    replicas: list[Replica]
    interface: str | None = None
    transport: Transport | None = None
    space: Space | None = None
    placeholders: dict[str, str] = field(default_factory=dict)

    @property
    def world_size(self) -> int:
        """The number of ranks in the trial."""
        return len(self.replicas)

    @property
    def node(self) -> int:
        """The index of this rank's node. See `Replica` for what counts as a node."""
        return self.replicas[self.rank].node

    @property
    def local_rank(self) -> int:
        """The index of this rank among the ranks on its node."""
        return sum(replica.node == self.node for replica in self.replicas[: self.rank])

    @property
    def local_size(self) -> int:
        """The number of ranks on this rank's node."""
        return sum(replica.node == self.node for replica in self.replicas)


@dataclass(frozen=True)
class Launch:
    """The programs that the worker runs for one rank, and their environment.

    Attributes:
        command: The program and its arguments. None for a rank that runs only servers.
        env: Environment variables that override the worker's and the job's.
        defaults: Environment variables that the worker's and the job's may override.
        servers: Further programs, by name, that run beside the command and are stopped when it ends. Without
            a command, they are stopped when rank 0 ends.
        follows: Whether the command is stopped once rank 0 has succeeded.
    """

    command: list[str] | None
    env: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    servers: dict[str, "Launch"] = field(default_factory=dict)
    follows: bool = False


class Launcher(ABC):
    """The base class of launchers, which build the command and the environment for each rank of a trial.

    There is one launcher for each tool. A tool is the framework that a job uses, such as `pytorch` or `mpi`.

    To add a tool, register a subclass under the tool's name in the `nasq.launchers` entry point group.

    Attributes:
        modules: The modules that the tool's interpreter must be able to import. A worker that finds them
            accepts the tool's trials without being configured to.
        transports: The libraries through which the ranks can communicate, `gloo` or `mpi`. A worker uses the
            first that it has. Empty if the ranks need only each other's addresses.
        preload: The modules to import in advance in the fork server, the process from which trials that call
            a Python function are forked, as are Python commands with a `preload` of their own.
        per_attempt: The names of the launcher's environment variables that differ from trial to trial, and
            that no library reads while it is imported. A change in any other variable needs a new fork
            server.
    """

    modules: tuple[str, ...] = ()
    transports: Transports = ()
    preload: tuple[str, ...] = ()
    per_attempt: tuple[str, ...] = ()

    @abstractmethod
    def launch(self, request: Request) -> Launch:
        """Build the command and the environment for one rank, without starting anything.

        Args:
            request: The rank, its trial and its peers.

        Returns:
            What the worker should run for this rank.
        """

    def ports(self, job: TrialJobSpec) -> int:
        """Return how many free network ports each replica of a trial needs.

        Each replica's first port is the one that the environment variable `NASQ_PEERS` lists.

        Args:
            job: The spec of the trials of one stage.
        """
        return 1

    def explain(self, request: Request, output: str) -> str | None:
        """Diagnose a failed rank from its output, where the output does not state the cause plainly.

        Args:
            request: The request with which the rank was launched.
            output: The end of the rank's output.

        Returns:
            The cause, to be shown to the user, or None if it is not recognized.
        """
        return None
