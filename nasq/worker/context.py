"""What every slot of a worker works with."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from nasq.artifacts.base import ArtifactStore
from nasq.errors import UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.members import Member
from nasq.settings import Settings
from nasq.spec.tools import ToolType
from nasq.worker.attempt.forkserver_pool import ForkServerPool
from nasq.worker.host.disk import Disks
from nasq.worker.host.probe import Tool
from nasq.worker.host.workspace import Workspace

_T = TypeVar("_T")


@dataclass(frozen=True)
class WorkerContext:
    ledger: Ledger
    member: Member
    tools: dict[ToolType, Tool]
    address: str | None
    settings: Settings
    artifacts: ArtifactStore
    workspace: Workspace
    disks: Disks
    fork_servers: ForkServerPool
    inherited: dict[str, str]
    """The variables that every trial starts from."""
    is_leaving: Callable[[], bool]
    gpu_warnings: dict[str, str]
    """By tool, a note for the logs of its GPU trials."""

    def retry_while_unreachable(self, call: Callable[..., _T], *arguments: object) -> _T:
        """Repeat a call through an outage of Redis, unless the worker is leaving."""
        while True:
            try:
                return call(*arguments)
            except UnreachableError:
                if self.is_leaving():
                    raise
                time.sleep(min(self.member.lease_seconds / 8, 1))
