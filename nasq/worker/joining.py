"""What a worker settles with the ledger before it starts: its artifact store and its name."""

import logging
import socket
import time
from collections.abc import Collection
from itertools import count

from nasq.artifacts.base import STORE_ID_FILE
from nasq.errors import InputError
from nasq.ledger import Ledger
from nasq.ledger.commands.stores import FleetStore
from nasq.model.base import SHARED_FLEET

log = logging.getLogger(__name__)

_LONGEST_SILENCE_SECONDS = 45
"""A worker that has sent no heartbeat for so long has missed three, however long its lease is."""
_POLL_SECONDS = 0.1


def check_store(ledger: Ledger, own: FleetStore, shown: str) -> None:
    """Raise InputError if the shared fleet has another artifact store than `own`, which is at `shown`."""
    recorded = ledger.stores.recorded()
    places = {worker.store: worker.artifacts for worker in ledger.read.fleet().workers(SHARED_FLEET)}
    if recorded:
        places = {recorded.id: recorded.place}
    for store, place in places.items():
        if store != own.id and place in (shown, own.place):
            raise InputError(
                f"{shown} no longer holds the fleet's files, since its {STORE_ID_FILE} is missing or is "
                "another store's; mount it or put it back. To go on without those files, run "
                "`nasq store --move` here"
            )
        if store != own.id:
            raise InputError(
                f"the fleet keeps its files in {place}, and {shown} here is another artifact store, so "
                "trials would lose their checkpoints; set NASQ_ARTIFACTS to the fleet's bucket or shared "
                "folder. To move the fleet instead, stop its workers and run `nasq store --move` here"
            )


def join_store(ledger: Ledger, store: FleetStore, shown: str) -> None:
    """Raise InputError unless a store is the shared fleet's. The first worker's store becomes that."""
    check_store(ledger, store, shown)
    if ledger.stores.record(store).id != store.id:  # another worker has just been the first
        check_store(ledger, store, shown)


def reserve_name(ledger: Ledger, worker: str, lease_seconds: float, killed: Collection[str]) -> str:
    """Reserve for the id `worker` the first of HOST, HOST-2, HOST-3... that no live worker has.

    A killed worker stays listed until its lease ends. `killed` has the ids of those known to be dead.
    Any other worker keeps its name only if it sends a heartbeat while this one waits.
    """
    host, dead = socket.gethostname(), set(killed)
    name, numbers, waiting_since = host, count(2), None
    while holder := ledger.joining.reserve_name(name, worker, lease_seconds, dead):
        if waiting_since is None:
            log.info("Waiting to see whether worker %s still runs; --name skips this", name)
            waiting_since = holder.now
        if holder.seen_at > waiting_since:
            name = f"{host}-{next(numbers)}"
        elif holder.now - holder.seen_at > 1000 * _LONGEST_SILENCE_SECONDS:
            dead.add(holder.id)
        else:
            time.sleep(_POLL_SECONDS)
    return name
