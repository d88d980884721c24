"""Do the work that a ledger command leaves to its caller."""

import logging
from contextlib import suppress

from nasq.errors import UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.model.lease import Gathering, Lease, TrialStatus
from nasq.model.members import Member
from nasq.model.outbox import Outbox
from nasq.model.rounds import Review
from nasq.queue.dispatcher import Dispatcher
from nasq.scheduling.scheduler import place

log = logging.getLogger(__name__)


class OutboxRunner:
    """Applies outboxes: it has the scheduler place trials, publishes messages, and has rounds decided."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.dispatcher = Dispatcher(ledger.address)

    def apply(self, outbox: Outbox, *, caller: Member | None = None) -> None:
        """Do what an outbox lists. If Redis is unreachable, leave that to the reconciler.

        `caller` is the worker that has just freed a slot, if any.
        """
        try:
            self._place_and_publish(outbox, caller)
            with suppress(NoSuchJob):
                while outbox.undecided:
                    outbox = self._ledger.coordinator.decide_round(outbox.undecided)
                    self._place_and_publish(outbox, caller)
        except UnreachableError as error:
            log.warning("%s; the coordinator will send the messages later", error)

    def _place_and_publish(self, outbox: Outbox, caller: Member | None) -> None:
        self.dispatcher.withdraw(outbox.withdrawn)
        if outbox.place:  # first, or the trials released with them would take the room that they wait for
            for deliveries in place(self._ledger, caller):
                self.dispatcher.deliver(deliveries)
        self.dispatcher.publish(outbox)

    def claim(
        self, job: str, trial: int, rank: int, worker: Member, token: str, reviewed: bool = False
    ) -> Lease | Gathering | TrialStatus:
        """Claim the trial whose message `worker` has read, and do what follows. See `WorkerOps.claim`.

        If the claim parks the trial and the scheduler then chooses this same worker, no second message is
        sent. The call may be repeated with the same `token`, after an outage or after `Gathering`.
        """
        answer, outbox = self._ledger.worker.claim(job, trial, rank, worker, token, reviewed)
        if isinstance(answer, Review):  # the coordinator would be too late for this trial
            self.apply(self._ledger.coordinator.supersede(job, answer))
            return self.claim(job, trial, rank, worker, token, reviewed=True)
        is_placed_here = False
        if outbox.place:
            this = (job, trial, rank, worker.own_queue)
            for batch in place(self._ledger, worker):
                others = [each for each in batch if (each.job, each.trial, each.rank, each.queue) != this]
                self.dispatcher.deliver(others)
                if len(others) < len(batch):
                    is_placed_here = True
        if is_placed_here:
            return self.claim(job, trial, rank, worker, token, reviewed)
        return answer

    def remove_member(self, member: Member) -> None:
        """Unregister a worker or coordinator that is gone, and delete the Celery queue that only it read."""
        self.dispatcher.delete_queue(member.fleet, member.own_queue)
        self.apply(self._ledger.scheduler.leave(member))

    def remove_fleet(self, fleet: str) -> None:
        """Remove the records and Celery queues of an embedded fleet that has stopped."""
        everyone = self._ledger.read.fleet()
        for member in everyone.live + everyone.gone:
            if member.fleet == fleet:
                self._ledger.scheduler.leave(member)
        self.dispatcher.delete_queues_of(fleet)

    def close(self) -> None:
        self.dispatcher.close()
