"""The commands about a fleet's artifact store, and whose files are in it: `lua/commands/stores.lua`."""

import socket
from collections import defaultdict
from functools import partial
from typing import Self

from nasq.artifacts.base import ArtifactStore
from nasq.artifacts.layout import is_s3_store
from nasq.ledger.connection import LedgerConnection
from nasq.model.base import FrozenModel


class FleetStore(FrozenModel):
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


class StoreOps:
    """Records the fleet's artifact store, and reads which files are borrowed."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._run = partial(connection.run, grows=False)  # so that a worker can start while Redis is full

    def recorded(self) -> FleetStore | None:
        """Return the fleet's store, or None if no worker has joined yet."""
        found = self._run("stores.fleet_store").get("store")
        if not found:
            return None
        return FleetStore.model_validate_json(found)

    def record(self, store: FleetStore, *, replace: bool = False) -> FleetStore:
        """Make a store the fleet's if that has none, or with `replace`. Return the one that it then has."""
        reply = self._run("stores.fleet_store", store=store.model_dump_json(), replace=replace)
        return FleetStore.model_validate_json(reply["store"])

    def borrowed(self) -> defaultdict[str, set[str]]:
        """Return, by job, the ids of the stores in which its files belong to another ledger."""
        stores = defaultdict(set)
        for field in self._run("stores.borrowed")["borrowed"]:
            job, _, store = field.partition(" ")
            stores[job].add(store)
        return stores

    def take_over(self) -> None:
        """Make all borrowed files this ledger's own."""
        self._run("stores.take_over")
