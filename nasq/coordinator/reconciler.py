"""Repair jobs after a crash or outage: expired leases, lost messages, and rounds left open."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from nasq.coordinator.faults import Fault, FaultDebouncer, diagnose
from nasq.errors import UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.model.base import JobRef
from nasq.model.outbox import COORDINATOR_QUEUE, Outbox
from nasq.queue.app import task_id
from nasq.queue.dispatcher import advance_id
from nasq.queue.outbox import OutboxRunner

log = logging.getLogger(__name__)

_LOG_LINES = {
    "overdue": "Job {0.job} reached its timeout",
    "expired": "Repair: the lease of trial {0.number} of job {0.job} expired",
    "undelivered": "Repair: sending trial {0.number} of job {0.job} again",
    "unadvanced": "Repair: advancing job {0.job}",
    "unclosed": "Repair: closing round {0.number} of job {0.job}, since its chord did not",
}


class Reconciler:
    """Checks each active job for faults, such as dead workers or lost messages, and repairs them.

    Repairs use the same ledger commands as normal operation. The reconciler never runs a sampler
    itself, since a slow one would delay the recovery of trials whose leases have expired.
    `is_advancing` says whether this coordinator is running a job's sampler now.
    """

    def __init__(
        self,
        ledger: Ledger,
        outboxes: OutboxRunner,
        fleet: str,
        lease_seconds: float,
        is_advancing: Callable[[str], bool],
    ) -> None:
        self._is_advancing = is_advancing
        self._ledger = ledger
        self._outboxes = outboxes
        self._fleet = fleet
        self._lease_seconds = lease_seconds
        self._debouncer = FaultDebouncer(lease_seconds)

    def reconcile(self) -> None:
        """Check every active job once, and repair the faults that have lasted long enough.

        Also remove the records of dead workers and coordinators, and assign workers to waiting trials.
        """
        started = time.monotonic()
        for fault in self._debouncer.due(self._find_faults(), started, time.monotonic()):
            log.warning("%s", _LOG_LINES[fault.kind].format(fault))
            try:
                self._outboxes.apply(self._repair(fault))
            except NoSuchJob:
                continue
            except UnreachableError:
                raise
            except Exception:  # one job's trouble must not keep the others from their repairs
                log.exception("Job %s cannot be repaired", fault.job)
        if self._debouncer.trusts_expiry(time.monotonic()):
            for member in self._ledger.read.fleet().gone:
                self._outboxes.remove_member(member)
        self._outboxes.apply(Outbox(place=True))

    def _find_faults(self) -> list[Fault]:
        waiting = cache(lambda queue: self._outboxes.dispatcher.waiting(self._fleet, queue))

        def of_job(job: str) -> list[Fault]:
            health = self._ledger.coordinator.health(job)
            faults = diagnose(
                health, lambda sent: task_id(job, sent.trial) in waiting(sent.queue), self._lease_seconds
            )
            return [fault for fault in faults if fault.kind != "unadvanced" or not will_advance(job)]

        def will_advance(job: str) -> bool:
            return self._is_advancing(job) or advance_id(job) in waiting(COORDINATOR_QUEUE)

        faults = []
        for active in self._ledger.read.active(self._fleet):
            with suppress(NoSuchJob):
                faults += of_job(active.job)
        return faults

    def _repair(self, fault: Fault) -> Outbox:
        ledger = self._ledger.coordinator
        match fault.kind:
            case "overdue":
                return ledger.time_out(fault.job)
            case "expired":
                return ledger.expire(fault.job, fault.number)
            case "undelivered":
                return ledger.resend(fault.job, fault.number, int(fault.mark))
            case "unclosed":
                return ledger.close_round(fault.job, fault.number, fault.mark, "reconciler")
            case "unadvanced":
                return Outbox(advance=JobRef(job=fault.job, fleet=self._fleet))
