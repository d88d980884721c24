"""The transitions that a worker makes: `lua/worker.lua` and `lua/gangs.lua`."""

import json
import time
from typing import Any, Literal

from nasq.ledger.connection import LedgerConnection, NoSuchJob
from nasq.ledger.members import Allocation, Gpu, Member, PendingTrial
from nasq.ledger.messages import Gathering, Lease, NoRoom, Outbox, Outcome, Progress, RungReport, TrialStatus

LeaseStatus = Literal["keep", "done", "stopped", "cancelled", "lost"]
"""In a gang, `done` says that rank 0 has succeeded, and `cancelled` also that another rank has ended it."""
Answer = Lease | NoRoom | Gathering | TrialStatus

_DELETED = TrialStatus(state="deleted")
_ANSWERS: dict[str, type[Answer]] = {
    "gathering": Gathering,
    "lease": Lease,
    "no_room": NoRoom,
    "standing": TrialStatus,
}


class WorkerOps:
    """`chord` is the chord that the worker's message belongs to, if any. `lease` is in seconds."""

    def __init__(self, script: LedgerConnection) -> None:
        self._call = script.call

    def claim(
        self,
        job: str,
        trial: int,
        rank: int,
        chord: str | None,
        worker: Member,
        token: str,
        gpus: list[Gpu] | None,
    ) -> tuple[Answer, Outbox]:
        """`gpus` is None until the worker has looked at the line of parked trials."""
        try:
            reply = self._call(
                "claim",
                job=job,
                trial=trial,
                rank=rank,
                chord=chord,
                token=token,
                saw_line=gpus is not None,
                lease=round(worker.lease_seconds * 1000),
                **_seat(
                    worker,
                    gpus or [],
                    fleet=worker.fleet,
                    queues=worker.queues,
                    own_queue=worker.own_queue,
                    store=worker.store,
                ),
            )
        except NoSuchJob:
            return _DELETED, Outbox()
        [(kind, fields)] = reply.result.items()
        return _ANSWERS[kind].model_validate(fields), reply.outbox

    def park(self, job: str, trial: int) -> Outbox:
        return self._call("park", job=job, trial=trial).outbox

    def place(self, parked: PendingTrial, seats: list[Allocation]) -> Outbox:
        """Send a parked trial to its workers. A gang's seats are booked now, and another's when it claims."""
        first = seats[0].worker
        if len(seats) == 1:
            return self._call(
                "place", job=parked.job, trial=parked.trial, sent_to=parked.sent_to, queue=first.own_queue
            ).outbox
        return self._call(
            "gather",
            job=parked.job,
            trial=parked.trial,
            revision=parked.revision,
            lease=round(first.lease_seconds * 1000),
            seats=[_seat(seat.worker, seat.gpus) | {"queue": seat.worker.own_queue} for seat in seats],
        ).outbox

    def meet(self, held: Lease, number: int, text: str) -> tuple[LeaseStatus, list[str] | None]:
        """Leave a text at one of a gang's three meetings. Gives each rank's, once all have come."""
        result = self._call("meet", number=number, text=text, **_holder(held)).result
        texts = result.get("texts")
        return result["verdict"], texts and [texts[str(rank)] for rank in range(len(texts))]

    def report(self, held: Lease, outcome: Outcome) -> int:
        """Give a rank's outcome, and keep its seat. Returns how many other seats are still held."""
        return int(self._call("report", **_holder(held), **_outcome(outcome)).result["others"])

    def pass_on(self, job: str, trial: int) -> Outbox:
        return self._call("pass_on", job=job, trial=trial).outbox

    def renew(self, held: Lease, progress: Progress, lease: float) -> LeaseStatus:
        try:
            reply = self._call(
                "renew", progress.log_tail, lease=round(lease * 1000), **_report(held, progress)
            )
        except NoSuchJob:
            return "lost"
        verdict: LeaseStatus = reply.result["verdict"]
        return verdict

    def save(self, held: Lease, manifest: str) -> bool:
        """Make a manifest the one that counts. False if the lease is lost."""
        try:
            return bool(self._call("save", manifest=manifest, **_holder(held)).result["saved"])
        except NoSuchJob:
            return False

    def keeps(self, held: Lease, outcome: Outcome) -> bool:
        """Whether the trial's files would be kept if it ended so now. If not, they would not be later."""
        reply = self._call("keeps", grows=False, score=_exact(outcome.score), **_holder(held))
        return bool(reply.result["keeps"])

    def finish(
        self, held: Lease, chord: str | None, progress: Progress, outcome: Outcome, store: str
    ) -> tuple[TrialStatus, Outbox, list[tuple[str, int]]]:
        """Also gives the jobs and trials whose files the caller should now remove from its `store`."""
        try:
            reply = self._call(
                "finish",
                progress.log_tail,
                chord=chord,
                store=store,
                **_outcome(outcome),
                **_report(held, progress),
            )
        except NoSuchJob:
            return _DELETED, Outbox(), []
        discards = [
            (job, int(trial)) for job, trial in (each.split(":") for each in reply.result["discards"])
        ]
        return TrialStatus.model_validate(reply.result["standing"]), reply.outbox, discards

    def discarded(self, store: str, trials: list[tuple[str, int]]) -> None:
        self._call("discarded", grows=False, store=store, trials=[f"{job}:{trial}" for job, trial in trials])

    def standing(self, job: str, trial: int, chord: str | None) -> TrialStatus:
        try:
            reply = self._call("standing", grows=False, job=job, trial=trial, chord=chord)
        except NoSuchJob:
            return _DELETED
        return TrialStatus.model_validate(reply.result["standing"])

    def beat(self, member: Member) -> Outbox:
        lease = round(member.lease_seconds * 1000)
        return self._call("beat", id=member.id, member=member.model_dump_json(), lease=lease).outbox

    def leave(self, member: Member) -> Outbox:
        return self._call("leave", grows=False, id=member.id).outbox


def _seat(worker: Member, gpus: list[Gpu], **about_worker: object) -> dict[str, Any]:
    return {
        "worker": {"id": worker.id, "name": worker.name, "slots": worker.slots, **about_worker},
        "cards": [gpu.id for gpu in gpus],
        "accelerator": (gpus and gpus[0].accelerator) or False,
    }


def _holder(held: Lease) -> dict[str, Any]:
    return {"job": held.job, "trial": held.trial, "rank": held.rank, "token": held.token}


def _outcome(outcome: Outcome) -> dict[str, Any]:
    ago = None if outcome.at is None else round((time.monotonic() - outcome.at) * 1000)
    return {"state": outcome.state, "reason": outcome.reason, "score": _exact(outcome.score), "ago": ago}


def _report(held: Lease, progress: Progress) -> dict[str, Any]:
    return {
        **_holder(held),
        "metrics": None if progress.metrics is None else json.dumps(progress.metrics),
        "value": _exact(progress.value),
        "steps": {f"{step} {name}": repr(value) for (step, name), value in progress.steps.items()},
        "climb": progress.climb and _climb(progress.climb),
        "log_end": progress.log_end,
        "trouble": progress.trouble,
    }


def _climb(climb: RungReport) -> dict[str, Any]:
    marks = [{"rung": str(rung), "step": str(at), "score": _exact(score)} for rung, at, score in climb.marks]
    return {"marks": marks, "step": str(climb.step), "factor": climb.factor, "doubtful": climb.doubtful}


def _exact(number: float | None) -> str | None:
    """Numbers travel as text, since Lua would round them on the way back."""
    return None if number is None else repr(number)
