"""The scheduler: read a snapshot of the fleet, decide on it, and have the ledger carry that out.

It has no state and no process of its own: whoever parks a trial or frees a slot runs it. If two processes
decide at once, the ledger rejects the decision that is out of date.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress

from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.model.members import Member
from nasq.model.outbox import Delivery
from nasq.scheduling.pending import place_pending
from nasq.scheduling.preemption import choose_preemptions

log = logging.getLogger(__name__)

_MOST_CONFLICTS = 10
"""After this many placements that other processes overtook, the rest is left to them and the reconciler."""


def place(ledger: Ledger, caller: Member | None = None) -> Iterator[list[Delivery]]:
    """Book slots and GPUs for every parked trial that fits now, and yield their messages in batches.

    Of equal workers, `caller` is chosen, since any other may have died after its last heartbeat.
    """
    conflicts = 0
    while conflicts < _MOST_CONFLICTS:
        fleet = ledger.read.fleet(with_pending=True)
        if caller:
            fleet.live.sort(key=lambda worker: (worker.largest_gpu, worker.id != caller.id))
        placements, more_may_fit = place_pending(fleet)
        if not placements:
            return
        all_placed, outbox = ledger.scheduler.place(placements, fleet)
        yield outbox.deliveries
        if not all_placed:
            conflicts += 1
        elif not more_may_fit:
            return


def preempt(ledger: Ledger, fleet: str) -> None:
    """Have a fleet's running trials handed back, as far as trials of a higher priority wait for them."""
    found = ledger.scheduler.preemption_candidates(fleet)
    if not found:
        return
    with suppress(NoSuchJob):
        for waiting, victims in choose_preemptions(*found):
            if not ledger.scheduler.preempt(waiting, victims):
                return
            names = ", ".join(f"trial {each.trial} of job {each.job}" for each in victims)
            log.info("Job %s preempts %s", waiting.job, names)
