"""The commands that give a starting worker its name: `lua/commands/joining.lua`."""

from collections.abc import Collection
from functools import partial

from nasq.ledger.commands import encoding
from nasq.ledger.connection import LedgerConnection
from nasq.model.base import FrozenModel


class NameHolder(FrozenModel):
    """A worker that has a name. Times are milliseconds on Redis's clock."""

    id: str
    seen_at: int
    """When it last sent a heartbeat, or reserved the name."""
    now: int


class JoiningOps:
    """Reserves workers' names."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._run = partial(connection.run, grows=False)  # so that a worker can start while Redis is full

    def reserve_name(
        self, name: str, worker: str, seconds: float, dead: Collection[str]
    ) -> NameHolder | None:
        """Reserve a name for the worker with this id, or return the one that has it and is not `dead`."""
        holder = self._run(
            "joining.reserve_name",
            name=name,
            id=worker,
            hold_ms=encoding.milliseconds(seconds),
            dead=list(dead),
        ).get("holder")
        if not holder:
            return None
        return NameHolder.model_validate(holder)

    def release_name(self, name: str, worker: str) -> None:
        self._run("joining.release_name", name=name, id=worker)
