"""The settings and services shared by all the trials that one worker runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar, cast

from nasq._util.retry import retry_while_unreachable
from nasq._util.timer import check_interval
from nasq.artifacts.base import ArtifactStore
from nasq.ledger import Ledger
from nasq.model.members import Member
from nasq.model.outbox import Outbox
from nasq.spec.job import NasJobSpec
from nasq.spec.resources import ResourceRequest, data_asset
from nasq.spec.tools import ToolType
from nasq.worker.assets.data import DataProvider
from nasq.worker.assets.job_assets import JobAssets
from nasq.worker.attempt.launch.forkserver_pool import ForkServerPool
from nasq.worker.gpus.foreign import ForeignMemory
from nasq.worker.host.disk import Disks
from nasq.worker.host.probe import Tool
from nasq.worker.host.workspace import Workspace

_T = TypeVar("_T")


@dataclass(frozen=True, kw_only=True)
class WorkerContext:
    """The settings and services that are shared by all the trials that one worker runs."""

    ledger: Ledger
    apply: Callable[[Outbox], None]
    """Does the work that a ledger command leaves to its caller."""
    member: Member
    tools: dict[ToolType, Tool]
    assets: JobAssets
    data: DataProvider
    declared_data: Mapping[str, str]
    """The paths that `--data` gave."""
    address: str | None
    """The address that `--address` gave, at which other ranks reach this worker."""
    grace_seconds: float
    artifacts: ArtifactStore
    workspace: Workspace
    disks: Disks
    fork_servers: ForkServerPool
    foreign_memory: ForeignMemory
    inherited: Callable[[int], dict[str, str]]
    """Returns the environment variables that a trial starts from, given how many such trials run at once."""
    is_stopping: Callable[[], bool]
    """Returns whether the worker is shutting down."""
    gpu_warnings: dict[str, str]
    """For each tool, a warning to put in the log of each of its GPU trials."""

    def tool_for(self, request: ResourceRequest) -> Tool:
        """Return the interpreter for a trial: its tool's, or that of the environment built for its job."""
        if request.environment_digest:
            return cast(Tool, self.assets.value(request.environment))
        return self.tools[request.tool]

    def data_for(self, spec: NasJobSpec) -> dict[str, str]:
        """Return the path on this machine of each of a job's data, by name."""
        paths = {}
        for name, data in spec.data.items():
            if data.stored:
                paths[name] = str(self.assets.value(data_asset(data.stored.digest).name))
            else:
                paths[name] = self.declared_data[name]
        return paths

    def gpu_warning(self, request: ResourceRequest) -> str | None:
        if request.environment_digest:
            return self.tool_for(request).gpu_warning
        return self.gpu_warnings.get(request.tool)

    @property
    def retry_seconds(self) -> float:
        """The pause between two tries during an outage."""
        return check_interval(self.member.lease_seconds, 1)

    def retry(self, call: Callable[..., _T], *arguments: object) -> _T:
        """Repeat a ledger call through an outage of Redis, unless the worker is stopping."""
        return retry_while_unreachable(
            lambda: call(*arguments), pause=self.retry_seconds, give_up=self.is_stopping
        )
