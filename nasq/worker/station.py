"""What every slot of a worker works with."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from nasq.artifacts.folder import FolderStore
from nasq.artifacts.store import Store
from nasq.errors import UnreachableError
from nasq.ledger.ledger import Ledger
from nasq.ledger.members import Member
from nasq.settings import Settings
from nasq.spec.tools import ToolType
from nasq.worker.disk import full_disk
from nasq.worker.tools import Tool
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
    is_leaving: Callable[[], bool]

    def full_disk(self) -> Path | None:
        stored = [self.artifacts.root] if isinstance(self.artifacts, FolderStore) else []
        return full_disk([*stored, self.workspace.folder])

    def insist(self, call: Callable[..., _T], *arguments: object) -> _T:
        """Repeat a call through an outage of Redis, unless the worker is leaving."""
        while True:
            try:
                return call(*arguments)
            except UnreachableError:
                if self.is_leaving():
                    raise
                time.sleep(min(self.member.lease_seconds / 8, 1))
