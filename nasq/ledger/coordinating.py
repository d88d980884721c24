"""The transitions that the coordinator and its reconciler make: `lua/coordinator.lua`."""

from typing import Literal

from nasq.ledger.encoding import architecture
from nasq.ledger.messages import Outbox, Survey
from nasq.ledger.script import Script
from nasq.spec.values import Params


class Coordinating:
    def __init__(self, script: Script) -> None:
        self._call = script.call

    def demand(self, job: str, known: int) -> tuple[int, list[str]]:
        """How many proposals the job wants, and the fingerprints of its architectures after `known`."""
        result = self._call("demand", grows=False, job=job, known=known).result
        return result["count"], list(result["fingerprints"])

    def propose(self, job: str, known: int, proposals: list[Params], exhausted: bool) -> tuple[bool, Outbox]:
        """Not accepted if the job has more than the `known` architectures that the sampler saw."""
        encoded = list(map(architecture, proposals))
        reply = self._call("propose", job=job, known=known, proposals=encoded, exhausted=exhausted)
        return reply.result["accepted"], reply.outbox

    def fire(self, job: str) -> Outbox:
        """Start the next round, if its turn has come."""
        return self._call("fire", job=job).outbox

    def close(self, job: str, round: int, chord: str, by: Literal["chord", "reconciler"]) -> Outbox:
        """Close a round whose trials have all ended, and start the next."""
        return self._call("close", job=job, round=round, chord=chord, by=by).outbox

    def survey(self, job: str) -> Survey:
        """A full Redis refuses this, as it does renewals, so that the reconciler sees an outage."""
        return Survey.model_validate(self._call("survey", job=job).result)

    def expire(self, job: str, trial: int) -> Outbox:
        return self._call("expire", job=job, trial=trial).outbox

    def resend(self, job: str, trial: int, sent_at: int) -> Outbox:
        return self._call("resend", job=job, trial=trial, sent_at=sent_at).outbox

    def time_out(self, job: str) -> Outbox:
        return self._call("time_out", slow=True, job=job).outbox
