"""The commands that the scheduler sends to the ledger: `lua/commands/{scheduler,preemption}.lua`."""

from collections.abc import Mapping
from typing import NamedTuple

from nasq.ledger.commands import encoding
from nasq.ledger.connection import Commands
from nasq.model.fleet import FleetSnapshot, PendingTrial, RunningTrial
from nasq.model.members import Allocation, Member
from nasq.model.outbox import Outbox
from nasq.policies.foreign_memory import Foreign


class GpuUse(NamedTuple):
    """What the ledger knows of one GPU: the share that trials hold, and its foreign memory."""

    load: int
    foreign: Foreign


class SchedulerOps(Commands):
    """Places and preempts trials, and keeps the list of live workers and coordinators."""

    def place(
        self, placements: list[tuple[PendingTrial, list[Allocation]]], fleet: FleetSnapshot
    ) -> tuple[bool, Outbox]:
        """Book the slots and GPUs that were chosen for parked trials, and send the trials to those workers.

        Returns False if `fleet`, the snapshot that they were chosen from, was out of date for one of them.
        That one and those after it stay parked.
        """
        reply = self._run("scheduler.place", placements=[_placement(*each, fleet) for each in placements])
        return "stale" not in reply, reply.outbox

    def preemption_candidates(self, fleet: str) -> tuple[FleetSnapshot, list[RunningTrial]] | None:
        """Return a snapshot and the running trials that a pending trial outranks, or None without any."""
        known = self._connection.rosters.roster
        found = self._run("preemption.candidates", fleet=fleet, roster=known.version, grows=False)
        if not found:
            return None
        running = list(map(RunningTrial.model_validate, found["running"]))
        return self._connection.rosters.snapshot(known, found["fleet"]), running

    def preempt(self, waiting: PendingTrial, victims: list[RunningTrial]) -> bool:
        """Have running trials handed back, to make room for `waiting`. Returns False if any has moved on."""
        named = [{"job": each.job, "trial": each.trial, "attempt": each.attempt} for each in victims]
        return not self._run("preemption.preempt", job=waiting.job, trial=waiting.trial, victims=named)

    def heartbeat(self, member: Member) -> Outbox:
        """Record that a worker or coordinator is alive. It counts as alive for `lease_seconds` from now."""
        lease_ms = encoding.milliseconds(member.lease_seconds)
        return self._run(
            "scheduler.heartbeat", id=member.id, member=member.model_dump_json(), lease_ms=lease_ms
        ).outbox

    def leave(self, member: Member) -> Outbox:
        """Remove a worker or coordinator from its fleet."""
        return self._run("scheduler.leave", id=member.id, grows=False).outbox

    def drain(self, name: str, draining: bool) -> tuple[bool, Outbox]:
        """Set whether the workers of a name take no more trials. Returns whether that was so before."""
        reply = self._run("scheduler.drain", name=name, draining=draining, grows=False)
        return reply["was_draining"], reply.outbox

    def gpu_use(self, ids: list[str]) -> dict[str, GpuUse]:
        """Read the bookings and the foreign memory of some GPUs."""
        found = self._run("scheduler.gpu_use", gpus=ids, grows=False)["gpus"]
        return {
            id: GpuUse(each["load"], Foreign(each["held"], each["when_idle"]))
            for id, each in zip(ids, found, strict=True)
        }

    def note_foreign(self, estimates: Mapping[str, Foreign]) -> Outbox:
        """Store new estimates of GPUs' foreign memory, by GPU id."""
        gpus = [{"id": id, **each._asdict()} for id, each in estimates.items()]
        return self._run("scheduler.note_foreign", gpus=gpus, grows=False).outbox


def _placement(
    trial: PendingTrial, allocations: list[Allocation], fleet: FleetSnapshot
) -> encoding.Arguments:
    bookings = []
    for worker, gpus in allocations:
        booking = encoding.booking(worker, gpus)
        booking["pools"] = [
            {"id": pool.id, "amount": amount, "limit": pool.size}
            for pool, amount in worker.pool_needs(trial.request)
        ]
        if trial.request.exclusive:
            booking["neighbours"] = [
                each.id for each in fleet.live + fleet.gone if each.kernel == worker.kernel
            ]
        bookings.append(booking)
    return {
        "job": trial.job,
        "trial": trial.trial,
        "request": encoding.resources(trial.request)["request"],
        "allocations": bookings,
        "lease_ms": encoding.milliseconds(allocations[0].worker.lease_seconds),
    }
