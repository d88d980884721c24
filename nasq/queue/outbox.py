"""The scheduler: apply the decisions of `nasq.scheduling` to the ledger, and have the messages published."""

import logging
from contextlib import suppress

from nasq.errors import UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.members import GpuShare, Member
from nasq.ledger.messages import Gathering, Lease, Outbox, Review, TrialStatus
from nasq.ledger.snapshot import Unscheduled
from nasq.queue.dispatcher import Dispatcher
from nasq.queue.sent_events import SentEvents
from nasq.scheduling.fair_share import rival_ahead
from nasq.scheduling.pending import gpus_for_claim, place_pending
from nasq.scheduling.preemption import choose_preemptions
from nasq.spec.resources import ResourceRequest

log = logging.getLogger(__name__)

_STILL_QUEUED = TrialStatus(state="queued")
_MOST_CONFLICTS = 10
"""After this many placements that other processes overtook, the rest is left to them and the reconciler."""


class OutboxRunner:
    """Decides which waiting trial gets which worker and GPUs.

    It has no state and no process of its own: any process that frees a slot or reads a trial's message runs
    it. If two processes decide at once, the ledger (the job records in Redis) rejects the decision that is
    out of date.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.dispatcher = Dispatcher(ledger.address)

    def apply(self, outbox: Outbox, events: SentEvents | None = None) -> None:
        """Do the follow-up work, listed in `outbox`, that a change to the job records in Redis requires.

        This may be to assign workers to waiting trials, to publish Celery messages, and to choose the
        architectures for a round of training. The change itself is already saved, so if Redis is unreachable,
        the coordinator's reconciler does the work later. See `Dispatcher.publish` for `events`.
        """
        try:
            self._place_and_publish(outbox, events)
            with suppress(NoSuchJob):
                while outbox.undecided:
                    outbox = self._ledger.coordinator.decide_round(outbox.undecided)
                    self._place_and_publish(outbox)
        except UnreachableError as error:
            log.warning("%s; the coordinator will send the messages later", error)

    def _place_and_publish(self, outbox: Outbox, events: SentEvents | None = None) -> None:
        self.dispatcher.withdraw(outbox.withdrawn)
        if outbox.place:  # first, or the trials released with them would take the room that they wait for
            self._place()
        self.dispatcher.publish(outbox, events)

    def _place(self) -> None:
        """Send every parked trial that fits now to its workers."""
        conflicts = 0
        while conflicts < _MOST_CONFLICTS:
            fleet = self._ledger.read.fleet(with_pending=True)
            placements, more_may_fit = place_pending(fleet)
            if not placements:
                return
            all_placed, outbox = self._ledger.scheduler.place(placements, fleet)
            self.dispatcher.publish(outbox)
            if all_placed and not more_may_fit:
                return
            conflicts += not all_placed

    def preempt(self, fleet: str) -> None:
        """Have a fleet's running trials handed back, as far as trials of a higher priority wait for them."""
        if found := self._ledger.scheduler.preemption_candidates(fleet):
            with suppress(NoSuchJob):
                for waiting, victims in choose_preemptions(*found):
                    if not self._ledger.scheduler.preempt(waiting, victims):
                        return
                    names = ", ".join(f"trial {each.trial} of job {each.job}" for each in victims)
                    log.info("Job %s preempts %s", waiting.job, names)

    def claim(
        self, job: str, trial: int, rank: int, chord: str | None, worker: Member, token: str
    ) -> Lease | Gathering | TrialStatus:
        """Try to claim a trial for `worker`, which has just received the trial's Celery message.

        Return a `Lease` if the worker may run it, `Gathering` while a distributed trial waits for its other
        ranks, and otherwise the trial's status. The trial stays queued if another job's trial should run
        first, or if it must wait for GPUs or for more slots.

        The call may be repeated with the same `token`, after an outage or after `Gathering`.
        """
        gpus: list[GpuShare] | None = None
        request: ResourceRequest | None = None
        reviewed = False
        while True:
            answer, outbox = self._ledger.worker.claim(
                job, trial, rank, chord, worker, token, gpus, reviewed, request
            )
            self.apply(outbox)
            reviewed = True
            if isinstance(answer, Review):  # the coordinator would be too late for this trial
                self.apply(self._ledger.coordinator.supersede(job, answer))
                continue
            if not isinstance(answer, Unscheduled):
                return answer
            if rival := rival_ahead(answer.turn, answer.rivals):
                outcome, outbox = self._ledger.scheduler.yield_slot(answer.turn, rival, worker)
                self.apply(outbox)
                if outcome == "yielded":
                    return _STILL_QUEUED
                if outcome == "stale":
                    gpus = None
                    continue
            request, fleet = answer.request, answer.fleet
            gpus = gpus_for_claim(answer.turn, request, fleet.latest(worker), fleet) if fleet else []
            if gpus is None:
                self.apply(self._ledger.scheduler.park(job, trial))
                return _STILL_QUEUED

    def remove_member(self, member: Member) -> None:
        """Unregister a worker or coordinator that is gone, and delete the Celery queue that only it read."""
        self.dispatcher.delete_queue(member.fleet, member.own_queue)
        self.apply(self._ledger.scheduler.leave(member))

    def remove_fleet(self, fleet: str) -> None:
        """Remove the records and Celery queues of an embedded fleet that has stopped.

        An embedded fleet is the temporary worker and coordinator that nasq starts for a local run.
        """
        everyone = self._ledger.read.fleet()
        for member in everyone.live + everyone.gone:
            if member.fleet == fleet:
                self._ledger.scheduler.leave(member)
        self.dispatcher.delete_queues_of(fleet)

    def close(self) -> None:
        self.dispatcher.close()
