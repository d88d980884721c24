"""What every slot of a worker works with."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from nasq.artifacts.store import Store
from nasq.errors import UnreachableError
from nasq.ledger.ledger import Ledger
from nasq.ledger.members import Member
from nasq.settings import Settings
from nasq.spec.tools import ToolType
from nasq.worker.disk import Disks
from nasq.worker.tools import Tool
from nasq.worker.warmth import Templates
from nasq.worker.workspace import Workspace

_T = TypeVar("_T")


@dataclass(frozen=True)
class Station:
    ledger: Ledger
    member: Member
    tools: dict[ToolType, Tool]
    address: str | None
    settings: Settings
    artifacts: Store
    workspace: Workspace
    disks: Disks
    templates: Templates
    inherited: dict[str, str]
    """The variables that every trial starts from."""
    is_leaving: Callable[[], bool]
    gpu_warnings: dict[str, str]
    """By tool, a note for the logs of its GPU trials."""

    def insist(self, call: Callable[..., _T], *arguments: object) -> _T:
        """Repeat a call through an outage of Redis, unless the worker is leaving."""
        while True:
            try:
                return call(*arguments)
            except UnreachableError:
                if self.is_leaving():
                    raise
                time.sleep(min(self.member.lease_seconds / 8, 1))
