"""Do by direct calls what workers and a coordinator do, so that a test chooses the order of events."""

import secrets

from nasq.coordinator.proposer import Proposer
from nasq.model.fleet import PendingTrial
from nasq.model.lease import TrialStatus
from nasq.model.members import WHOLE_GPU, Allocation, Gpu, GpuShare, Member
from nasq.model.outbox import Outbox
from nasq.model.progress import Outcome, Progress
from nasq.policies.result import Result

BROKEN = Outcome(cause="trial_error", reason="broken")
STOPPED = Outcome(cause="worker_stopped", reason="its worker was stopped")
LOST = Outcome(cause="worker_lost", reason="worker w was lost")


def member(name="w", slots=9, gpus=None):
    """A worker with a GPU for each slot, unless `gpus` gives their number."""
    own = [Gpu(id=f"{name}:{index}", device=str(index)) for index in range(slots if gpus is None else gpus)]
    return Member(
        id=name,
        name=name,
        host=name,
        kernel=name,
        fleet="",
        slots=slots,
        tools=["custom"],
        gpus=own,
        lease_seconds=99,
    )


WORKER = member()


def claim(fleet, job, trial, gpus=(), token=None, lease=60, share=1):
    """Claim a trial for WORKER, also out of its turn. Returns a lease, or else the ledger's answer."""
    ledger, worker = fleet.ledger, WORKER.model_copy(update={"lease_seconds": lease})
    arguments = (job.id, trial, 0, worker, token or secrets.token_hex(4))
    answer = ledger.worker.claim(*arguments)[0]
    if answer == TrialStatus(state="deleted") or job.trial(trial).gate != "parked":
        return answer
    record, snapshot = job.trial(trial), ledger.read.fleet()
    request = record.resources or job.spec.stages()[record.stage].resources
    pending = PendingTrial.model_construct(job=job.id, trial=trial, request=request)
    shares = [GpuShare(gpu.id, int(share * WHOLE_GPU)) for gpu in gpus]
    is_member = WORKER.id in [each.id for each in snapshot.live]
    if not is_member:
        ledger.scheduler.heartbeat(WORKER)
    ledger.scheduler.place([(pending, [Allocation(worker, shares)])], snapshot)
    answer = ledger.worker.claim(*arguments)[0]
    if not is_member:
        ledger.scheduler.leave(WORKER)
    if not (snapshot.live or snapshot.gone):  # leave no trace of it
        fleet.redis.delete("nasq:members:roster")
    return answer


def park(fleet, job, trial):
    """Have a trial's message read by a worker that has no room. Nothing is placed."""
    fleet.ledger.worker.claim(job.id, trial, 0, member("full", slots=0), secrets.token_hex(4))


def place(fleet):
    fleet.connection.send(Outbox(place=True))


def finish(fleet, lease, result):
    """End an attempt with an outcome, or as a success. Returns the files to be deleted.

    A success is a value, or a dict of metrics: `score`, and then objectives that are minimized.
    """
    if isinstance(result, Outcome):
        outcome, progress = result, Progress()
    else:
        own = result if isinstance(result, dict) else {"score": result}
        value, *others = own.values() if "score" in own else [None]
        outcome = Outcome(cause="succeeded", score=None if lease.rank else -(value or 0), other_scores=others)
        progress = Progress(result=Result(lease.metrics | own), value=value)
    return fleet.ledger.worker.finish(lease, progress, outcome, WORKER.store)[2]


def promote(fleet, job):
    """Decide a job's rounds and fire the next. Returns the outboxes, none of which has been applied."""
    ledger, outboxes = fleet.ledger.coordinator, []
    while (work := ledger.round_work(job.id)).undecided:
        outboxes.append(ledger.decide_round(job.id))
    if work.review:
        outboxes.append(ledger.supersede(job.id, work.review))
    return [*outboxes, ledger.fire(job.id)]


def coordinate(fleet, job):
    """Decide and fire rounds, make proposals, and close a round whose trials have all ended."""
    ledger = fleet.ledger
    for outbox in [*promote(fleet, job), Proposer(ledger).propose(job.id)]:
        fleet.connection.send(outbox)
    if ledger.coordinator.round_work(job.id).finalists:
        fleet.connection.send(ledger.confirmation.decide(job.id, job.spec))
    if unclosed := ledger.coordinator.health(job.id).unclosed:
        ledger.coordinator.close_round(job.id, unclosed.round, unclosed.chord, "reconciler")
