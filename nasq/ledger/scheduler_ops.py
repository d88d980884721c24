"""The commands that the scheduler sends to the ledger: `lua/commands/scheduler.lua`."""

from typing import Literal

from nasq.ledger import encoding, requests
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.members import Allocation, Member
from nasq.ledger.messages import Outbox, PendingTrial, Turn
from nasq.spec.resources import WHOLE_GPU


class SchedulerOps:
    """Moves waiting trials between queues, and keeps the list of a fleet's members."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._run = connection.run

    def park(self, job: str, trial: int) -> Outbox:
        """Put a trial whose message a worker has read, but cannot start, in the pending queue."""
        return self._run(requests.Park(job=job, trial=trial)).outbox

    def yield_slot(
        self, own: Turn, rival: Turn, worker: Member
    ) -> tuple[Literal["yielded", "pending", "stale"], Outbox]:
        """Let a rival go before the trial that a worker has read. The Lua command lists the results."""
        reply = self._run(
            requests.YieldSlot(
                job=own.job,
                trial=own.trial,
                rival_job=rival.job,
                rival_trial=rival.trial,
                own_queue=worker.own_queue,
            )
        )
        return reply.result["outcome"], reply.outbox

    def place(self, pending: PendingTrial, allocations: list[Allocation]) -> Outbox:
        """Send a pending trial to its workers. A gang is booked now, and another trial at its claim."""
        job, trial, first = pending.job, pending.trial, allocations[0].worker
        if len(allocations) == 1:
            return self._run(
                requests.Place(job=job, trial=trial, sent_to=pending.sent_to, own_queue=first.own_queue)
            ).outbox
        request = requests.PlaceGang(
            job=job,
            trial=trial,
            request=encoding.resources(pending.request).request,
            allocations=[
                requests.Booking(
                    worker=encoding.worker_facts(each.worker),
                    gpus=[gpu.id for gpu in each.gpus],
                    accelerator=encoding.accelerator(each.gpus),
                )
                for each in allocations
            ],
            gpu_capacity=WHOLE_GPU,
            lease_ms=encoding.milliseconds(first.lease_seconds),
        )
        return self._run(request).outbox

    def heartbeat(self, member: Member) -> Outbox:
        """Note that a worker or coordinator is alive for one more lease."""
        lease_ms = encoding.milliseconds(member.lease_seconds)
        return self._run(
            requests.Heartbeat(id=member.id, member=member.model_dump_json(), lease_ms=lease_ms)
        ).outbox

    def leave(self, member: Member) -> Outbox:
        """Remove a worker or coordinator from its fleet."""
        return self._run(requests.Leave(id=member.id)).outbox
