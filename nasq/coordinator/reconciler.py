"""Repairing what a fault dropped, through the same transitions as everyone else."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from nasq.coordinator.faults import Fault, FaultDebouncer, diagnose
from nasq.errors import UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.messages import Outbox
from nasq.queue.dispatcher import Dispatcher, task_id

log = logging.getLogger(__name__)

_SAID = {
    "overdue": "Job {0.job} reached its timeout",
    "expired": "Repair: the lease of trial {0.number} of job {0.job} expired",
    "undelivered": "Repair: sending trial {0.number} of job {0.job} again",
    "stalled": "Repair: advancing job {0.job}",
    "unclosed": "Repair: closing round {0.number} of job {0.job}, since its chord did not",
}


class Reconciler:
    def __init__(
        self, ledger: Ledger, dispatcher: Dispatcher, advance: Callable[[str], None], fleet: str, lease: float
    ) -> None:
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._advance = advance
        self._fleet = fleet
        self._lease = lease
        self._watch = FaultDebouncer(lease)

    def reconcile(self) -> None:
        started = time.monotonic()
        for fault in self._watch.due(self._find_faults(), started, time.monotonic()):
            log.warning("%s", _SAID[fault.kind].format(fault))
            try:
                self._dispatcher.send(self._repair(fault))
            except NoSuchJob:
                continue
            except UnreachableError:
                raise
            except Exception:  # one job's trouble must not keep the others from their repairs
                log.exception("Job %s cannot be repaired", fault.job)
        if self._watch.trusts_silence(time.monotonic()):
            for member in self._ledger.read.fleet().gone:
                self._dispatcher.forget(member)
        self._dispatcher.send(Outbox(place=True))

    def _find_faults(self) -> list[Fault]:
        waiting = cache(lambda queue: self._dispatcher.waiting(self._fleet, queue))

        def of_job(job: str) -> list[Fault]:
            survey = self._ledger.coordinator.survey(job)
            return diagnose(survey, lambda sent: task_id(job, sent.trial) in waiting(sent.queue), self._lease)

        faults = []
        for active in self._ledger.read.active():
            if active.fleet == self._fleet:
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
                return ledger.close(fault.job, fault.number, fault.mark, "reconciler")
            case "stalled":
                self._advance(fault.job)
                return Outbox()
