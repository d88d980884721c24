"""The commands that the scheduler sends to the ledger: `lua/commands/{scheduler,preemption}.lua`."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from nasq.ledger import encoding, requests
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.members import Allocation, Member
from nasq.ledger.messages import Outbox, PendingTrial, Turn
from nasq.ledger.snapshot import FleetSnapshot, RunningTrial
from nasq.policies.foreign_memory import Foreign


class GpuUse(NamedTuple):
    """What the ledger knows of one GPU: the share that trials hold, and its foreign memory."""

    load: int
    foreign: Foreign


class SchedulerOps:
    """Moves waiting trials between queues, and keeps the list of live workers and coordinators."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._run = connection.run
        self._rosters = connection.rosters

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

    def place(
        self, placements: list[tuple[PendingTrial, list[Allocation]]], fleet: FleetSnapshot
    ) -> tuple[bool, Outbox]:
        """Book the slots and GPUs that were chosen for parked trials, and send the trials to those workers.

        Returns False if `fleet`, the snapshot that they were chosen from, was out of date for one of them.
        That one and those after it stay parked.
        """
        reply = self._run(requests.Place(placements=[_placement(*each, fleet) for each in placements]))
        return "stale" not in reply.result, reply.outbox

    def preemption_candidates(self, fleet: str) -> tuple[FleetSnapshot, list[RunningTrial]] | None:
        """Return a snapshot and the running trials that a pending trial outranks, or None without any."""
        known = self._rosters.roster
        if not (found := self._run(requests.PreemptionCandidates(fleet=fleet, roster=known.version)).result):
            return None
        running = list(map(RunningTrial.model_validate, found["running"]))
        return self._rosters.snapshot(known, found["fleet"]), running

    def preempt(self, waiting: PendingTrial, victims: list[RunningTrial]) -> bool:
        """Have running trials handed back, to make room for `waiting`. Returns False if any has moved on."""
        named = [requests.Victim(job=each.job, trial=each.trial, attempt=each.attempt) for each in victims]
        return not self._run(requests.Preempt(job=waiting.job, trial=waiting.trial, victims=named)).result

    def heartbeat(self, member: Member) -> Outbox:
        """Record that a worker or coordinator is alive. It counts as alive for `lease_seconds` from now."""
        lease_ms = encoding.milliseconds(member.lease_seconds)
        return self._run(
            requests.Heartbeat(id=member.id, member=member.model_dump_json(), lease_ms=lease_ms)
        ).outbox

    def leave(self, member: Member) -> Outbox:
        """Remove a worker or coordinator from its fleet."""
        return self._run(requests.Leave(id=member.id)).outbox

    def drain(self, name: str, draining: bool) -> tuple[bool, Outbox]:
        """Set whether the workers of a name take no more trials. Returns whether that was so before."""
        reply = self._run(requests.Drain(name=name, draining=draining))
        return reply.result["was_draining"], reply.outbox

    def gpu_use(self, ids: list[str]) -> dict[str, GpuUse]:
        """Read the bookings and the foreign memory of some GPUs."""
        found = self._run(requests.GpuUse(gpus=ids)).result["gpus"]
        return {
            id: GpuUse(each["load"], Foreign(each["held"], each["when_idle"]))
            for id, each in zip(ids, found, strict=True)
        }

    def note_foreign(self, estimates: Mapping[str, Foreign]) -> Outbox:
        """Store new estimates of GPUs' foreign memory, by GPU id."""
        gpus = [requests.ForeignMemory(id=id, **each._asdict()) for id, each in estimates.items()]
        return self._run(requests.NoteForeign(gpus=gpus)).outbox


def _placement(
    trial: PendingTrial, allocations: list[Allocation], fleet: FleetSnapshot
) -> requests.Placement:
    def booking(allocation: Allocation) -> requests.Booking:
        worker, gpus = allocation
        same_machine = (each.id for each in fleet.live + fleet.gone if each.kernel == worker.kernel)
        return requests.Booking(
            worker=encoding.worker_facts(worker),
            gpus=encoding.gpu_shares(gpus),
            accelerator=encoding.accelerator(gpus),
            neighbours=list(same_machine) if trial.request.exclusive else None,
        )

    return requests.Placement(
        job=trial.job,
        trial=trial.trial,
        request=encoding.resources(trial.request).request,
        allocations=list(map(booking, allocations)),
        lease_ms=encoding.milliseconds(allocations[0].worker.lease_seconds),
    )
