"""The transitions that a worker makes: `lua/worker.lua`."""

import json
from typing import Any, Literal

from nasq.ledger.members import Gpu, Member, Parked
from nasq.ledger.messages import Lease, NoRoom, Outbox, Outcome, Progress, Standing
from nasq.ledger.script import NoSuchJob, Script

Verdict = Literal["keep", "cancelled", "lost"]

_DELETED = Standing(state="deleted")
_ANSWERS: dict[str, type[Lease | NoRoom | Standing]] = {
    "lease": Lease,
    "no_room": NoRoom,
    "standing": Standing,
}


class Working:
    """`chord` is the chord that the worker's message belongs to, if any. `lease` is in seconds."""

    def __init__(self, script: Script) -> None:
        self._call = script.call

    def claim(
        self,
        job: str,
        trial: int,
        chord: str | None,
        worker: Member,
        token: str,
        gpus: list[Gpu],
        lease: float,
    ) -> tuple[Lease | NoRoom | Standing, Outbox]:
        try:
            reply = self._call(
                "claim",
                job=job,
                trial=trial,
                chord=chord,
                worker={"id": worker.id, "name": worker.name, "fleet": worker.fleet, "queues": worker.queues},
                token=token,
                cards=[gpu.id for gpu in gpus],
                accelerator=gpus[0].accelerator if gpus else None,
                lease=round(lease * 1000),
            )
        except NoSuchJob:
            return _DELETED, Outbox()
        [(kind, fields)] = reply.result.items()
        return _ANSWERS[kind].model_validate(fields), reply.outbox

    def park(self, job: str, trial: int) -> Outbox:
        return self._call("park", job=job, trial=trial).outbox

    def place(self, parked: Parked, worker: Member) -> Outbox:
        return self._call(
            "place", job=parked.job, trial=parked.trial, sent_to=parked.sent_to, queue=worker.own_queue
        ).outbox

    def pass_on(self, job: str, trial: int) -> Outbox:
        return self._call("pass_on", job=job, trial=trial).outbox

    def renew(self, held: Lease, progress: Progress, lease: float) -> Verdict:
        try:
            reply = self._call(
                "renew", progress.log_tail, lease=round(lease * 1000), **_report(held, progress)
            )
        except NoSuchJob:
            return "lost"
        verdict: Verdict = reply.result["verdict"]
        return verdict

    def finish(
        self, held: Lease, chord: str | None, progress: Progress, outcome: Outcome
    ) -> tuple[Standing, Outbox]:
        try:
            reply = self._call(
                "finish",
                progress.log_tail,
                chord=chord,
                state=outcome.state,
                reason=outcome.reason,
                score=_exact(outcome.score),
                **_report(held, progress),
            )
        except NoSuchJob:
            return _DELETED, Outbox()
        return Standing.model_validate(reply.result["standing"]), reply.outbox

    def standing(self, job: str, trial: int, chord: str | None) -> Standing:
        try:
            reply = self._call("standing", grows=False, job=job, trial=trial, chord=chord)
        except NoSuchJob:
            return _DELETED
        return Standing.model_validate(reply.result["standing"])

    def beat(self, member: Member, lease: float) -> Outbox:
        return self._call(
            "beat", id=member.id, member=member.model_dump_json(), lease=round(lease * 1000)
        ).outbox

    def leave(self, member: Member) -> Outbox:
        return self._call("leave", grows=False, id=member.id).outbox


def _report(held: Lease, progress: Progress) -> dict[str, Any]:
    return {
        "job": held.job,
        "trial": held.trial,
        "token": held.token,
        "metrics": None if progress.metrics is None else json.dumps(progress.metrics),
        "value": _exact(progress.value),
        "steps": {f"{step} {name}": repr(value) for (step, name), value in progress.steps.items()},
        "log_end": progress.log_end,
    }


def _exact(number: float | None) -> str | None:
    """Numbers travel as text, since Lua would round them on the way back."""
    return None if number is None else repr(number)
