"""The commands that the coordinator and its reconciler send to the ledger: `lua/commands/coordinator.lua`."""

import json
from typing import Any, Literal

from nasq.ledger import encoding, requests
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.messages import (
    ExpiredLease,
    HistoryPage,
    JobHealth,
    Outbox,
    Outcome,
    Review,
    RoundWork,
    UndecidedRound,
)
from nasq.ledger.queries import Queries
from nasq.ledger.worker_ops import evict
from nasq.policies.promotion import superseded, top_of
from nasq.spec.values import Params

_PAGE = 1000


class CoordinatorOps:
    """Feeds jobs with proposals, runs their rounds, and repairs them."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._connection = connection
        self._run = connection.run

    def history(self, job: str, trials: int, completions: int) -> HistoryPage:
        """Read the next page of history, after the given numbers of trials and of completions."""
        request = requests.History(job=job, trials=trials, completions=completions, most=_PAGE)
        return HistoryPage.model_validate(self._run(request).result)

    def earlier(self, job: str) -> list[Any]:
        """Read the results that the job was given for its warm start."""
        return list(json.loads(self._run(requests.Earlier(job=job)).data or "[]"))

    def propose(self, job: str, proposals: list[Params], informed: int, exhausted: bool) -> Outbox:
        """Replace the proposals that are ready. `informed` is how many completions the sampler knew of."""
        return self._run(
            requests.Propose(job=job, batch=encoding.batch(proposals, informed, exhausted))
        ).outbox

    def round_work(self, job: str) -> RoundWork:
        return RoundWork.model_validate(self._run(requests.RoundWork(job=job)).result)

    def decide_round(self, job: str) -> Outbox:
        """Choose the top of the oldest undecided round and create its trials, unless another process has."""
        if not (found := self._run(requests.UndecidedRound(job=job)).result):
            return Outbox()
        undecided = UndecidedRound.model_validate(found)
        round = undecided.round
        top = top_of(undecided.candidates, round.size, round.after)
        return self._run(requests.DecideRound(job=job, round=round.number, top=top)).outbox

    def supersede(self, job: str, review: Review) -> Outbox:
        """Cancel the waiting train trials whose architectures have left the top."""
        read = Queries(self._connection)
        top = [trial.id for trial in read.leaders(job, "search", review.size)]
        waiting = read.trials(job, "queued")
        parents = {trial.id: trial.search_trial for trial in waiting if trial.search_trial and trial.round}
        reasons = superseded(parents, top, review.size)
        request = requests.Supersede(
            job=job,
            revision=review.revision,
            after=review.after,
            rounds=review.rounds,
            trials=[requests.Superseded(trial=trial, reason=reason) for trial, reason in reasons.items()],
        )
        return self._run(request).outbox

    def fire(self, job: str) -> Outbox:
        """Start the next round, if its turn has come."""
        return self._run(requests.Fire(job=job)).outbox

    def close_round(self, job: str, round: int, chord: str, by: Literal["chord", "reconciler"]) -> Outbox:
        """Close a round whose trials have all ended, and start the next."""
        return self._run(requests.CloseRound(job=job, round=round, chord=chord, by=by)).outbox

    def health(self, job: str) -> JobHealth:
        return JobHealth.model_validate(self._run(requests.Health(job=job)).result)

    def expire(self, job: str, trial: int) -> Outbox:
        """End an attempt whose lease has expired, by the retry and retention policies."""
        if not (found := self._run(requests.ExpiredLease(job=job, trial=trial)).result):
            return Outbox()
        lease = ExpiredLease.model_validate(found["expired"])
        lost = Outcome(cause="worker_lost", reason=f"worker {lease.worker} was lost")
        result = encoding.result(lost, lease.charged, lease.max_attempts)
        reply = self._run(requests.Expire(job=job, trial=trial, attempt=lease.attempt, result=result))
        evict(self._connection, job, reply.result)
        return reply.outbox

    def resend(self, job: str, trial: int, sent_at: int) -> Outbox:
        """Send a trial again, unless that has happened since `sent_at`, in Redis's milliseconds."""
        return self._run(requests.Resend(job=job, trial=trial, sent_at=sent_at)).outbox

    def time_out(self, job: str) -> Outbox:
        """Stop a job that has reached its timeout."""
        return self._run(requests.TimeOut(job=job)).outbox
