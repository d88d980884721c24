"""The commands about a fleet's artifact store and its workers' names: `lua/commands/joining.lua`."""

import socket
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Self

from nasq.artifacts.base import ArtifactStore
from nasq.artifacts.layout import is_s3_store
from nasq.ledger import encoding
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.messages import Message


class FleetStore(Message):
    """The artifact store that all workers of a shared fleet use."""

    id: str
    place: str
    """Its URL, or its folder and a host that has it."""

    @classmethod
    def of(cls, store: ArtifactStore, id: str) -> Self:
        """Describe a store that this machine uses."""
        if is_s3_store(id):
            return cls(id=id, place=store.shown)
        return cls(id=id, place=f"{store.shown} on {socket.gethostname()}")


class NameHolder(Message):
    """A worker that has a name. Times are milliseconds on Redis's clock."""

    id: str
    seen_at: int
    """When it last sent a heartbeat, or reserved the name."""
    now: int


class JoiningOps:
    """Records the fleet's artifact store, reads which files are borrowed, and reserves workers' names."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._run = partial(connection.run, grows=False)  # so that a worker can start while Redis is full

    def store(self) -> FleetStore | None:
        """Return the fleet's store, or None if no worker has joined yet."""
        found = self._run("joining.fleet_store").get("store")
        return FleetStore.model_validate_json(found) if found else None

    def record_store(self, store: FleetStore, *, replace: bool = False) -> FleetStore:
        """Make a store the fleet's if that has none, or with `replace`. Return the one that it then has."""
        reply = self._run("joining.fleet_store", store=store.model_dump_json(), replace=replace)
        return FleetStore.model_validate_json(reply["store"])

    def borrowed(self) -> defaultdict[str, set[str]]:
        """Return, by job, the ids of the stores in which its files belong to another ledger."""
        stores = defaultdict(set)
        for field in self._run("joining.borrowed")["borrowed"]:
            job, _, store = field.partition(" ")
            stores[job].add(store)
        return stores

    def take_over(self) -> None:
        """Make all borrowed files this ledger's own."""
        self._run("joining.take_over")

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
        return NameHolder.model_validate(holder) if holder else None

    def release_name(self, name: str, worker: str) -> None:
        self._run("joining.release_name", name=name, id=worker)
