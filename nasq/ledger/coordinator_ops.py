"""The transitions that the coordinator and its reconciler make: `lua/coordinator.lua`."""

import json
from typing import Any, Literal

from nasq.ledger.connection import LedgerConnection
from nasq.ledger.encoding import batch
from nasq.ledger.messages import HistoryPage, JobHealth, Outbox
from nasq.spec.values import Params

_PAGE = 1000


class CoordinatorOps:
    def __init__(self, script: LedgerConnection) -> None:
        self._call = script.call

    def news(self, job: str, trials: int, completions: int) -> HistoryPage:
        """What has happened after so many trials of both stages, and so many completions."""
        reply = self._call("news", grows=False, job=job, trials=trials, completions=completions, most=_PAGE)
        return HistoryPage.model_validate(reply.result)

    def earlier(self, job: str) -> list[Any]:
        """What the job was created with for its warm start."""
        return list(json.loads(self._call("earlier", grows=False, slow=True, job=job).data or "[]"))

    def propose(self, job: str, proposals: list[Params], informed: int, exhausted: bool) -> Outbox:
        """Replace the proposals that are ready. `informed` is how many completions the sampler knew of."""
        return self._call("propose", job=job, **batch(proposals, informed, exhausted)).outbox

    def fire(self, job: str) -> Outbox:
        """Start the next round, if its turn has come."""
        return self._call("fire", job=job).outbox

    def close(self, job: str, round: int, chord: str, by: Literal["chord", "reconciler"]) -> Outbox:
        """Close a round whose trials have all ended, and start the next."""
        return self._call("close", job=job, round=round, chord=chord, by=by).outbox

    def survey(self, job: str) -> JobHealth:
        """A full Redis refuses this, as it does renewals, so that the reconciler sees an outage."""
        return JobHealth.model_validate(self._call("survey", job=job).result)

    def expire(self, job: str, trial: int) -> Outbox:
        return self._call("expire", job=job, trial=trial).outbox

    def resend(self, job: str, trial: int, sent_at: int) -> Outbox:
        return self._call("resend", job=job, trial=trial, sent_at=sent_at).outbox

    def time_out(self, job: str) -> Outbox:
        return self._call("time_out", slow=True, job=job).outbox
