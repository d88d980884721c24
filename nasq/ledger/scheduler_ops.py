"""The commands that the scheduler sends to the ledger: `lua/commands/scheduler.lua`."""

from typing import Literal

from nasq.ledger import encoding, requests
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.members import Allocation, Member
from nasq.ledger.messages import Outbox, PendingTrial, Turn
from nasq.spec.resources import WHOLE_GPU


class SchedulerOps:
    """Moves waiting trials between queues, and keeps the list of live workers and coordinators."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._run = connection.run

    def park(self, job: str, trial: int) -> Outbox:
        """Put a trial in the pending queue, where it waits for free GPUs or slots.

        This is for a trial whose Celery message a worker has read, but which that worker cannot start.
        """
        return self._run(requests.Park(job=job, trial=trial)).outbox

    def yield_slot(
        self, own: Turn, rival: Turn, worker: Member
    ) -> tuple[Literal["yielded", "pending", "stale"], Outbox]:
        """Let another job's trial, `rival`, run before `own`, the trial whose message `worker` has read.

        The result is `yielded` if `rival` was sent to the worker and `own` back to its queue, `pending` if
        both now wait in the pending queue, or `stale` if either trial has changed state meanwhile.
        """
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
        """Send a trial that has waited for GPUs or slots to the workers that were chosen for it.

        For a trial of several replicas, the slots and GPUs are booked now. For a trial of one replica, they
        are booked when the worker claims the trial.
        """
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
        """Record that a worker or coordinator is alive. It counts as alive for `lease_seconds` from now."""
        lease_ms = encoding.milliseconds(member.lease_seconds)
        return self._run(
            requests.Heartbeat(id=member.id, member=member.model_dump_json(), lease_ms=lease_ms)
        ).outbox

    def leave(self, member: Member) -> Outbox:
        """Remove a worker or coordinator from its fleet."""
        return self._run(requests.Leave(id=member.id)).outbox
