"""The commands that the coordinator and its reconciler send to the ledger: `lua/commands/coordinator.lua`."""

import json
from typing import Any, Literal

from nasq.ledger import encoding, requests
from nasq.ledger.connection import LedgerConnection
from nasq.ledger.messages import (
    ExpiredLease,
    HistoryCursor,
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
    """The coordinator's commands: store sampled architectures, run training rounds, and repair faults."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._connection = connection
        self._run = connection.run

    def history(self, job: str, cursor: HistoryCursor) -> HistoryPage:
        """Read the next page of the search trials that have started or ended since `cursor`."""
        request = requests.History(job=job, cursor=cursor, most=_PAGE)
        return HistoryPage.model_validate(self._run(request).result)

    def earlier(self, job: str) -> list[Any]:
        """Read the results that the job was given for its warm start."""
        return list(json.loads(self._run(requests.Earlier(job=job)).data or "[]"))

    def propose(
        self,
        job: str,
        proposals: list[Params],
        cursor: HistoryCursor,
        exhausted: bool,
        waits: bool = False,
        error: str | None = None,
    ) -> Outbox:
        """Replace the job's list of sampled architectures that have not yet become trials.

        `cursor` says how much of the job's history the sampler knew. `exhausted` says that it has nothing
        more to propose, and `waits` that it has nothing more until the next result. `error` is what it has
        raised, if the proposals are drawn at random instead.
        """
        batch = encoding.batch(proposals, cursor.results, exhausted, waits)
        return self._run(requests.Propose(job=job, batch=batch, cursor=cursor, error=error)).outbox

    def round_work(self, job: str) -> RoundWork:
        return RoundWork.model_validate(self._run(requests.RoundWork(job=job)).result)

    def decide_round(self, job: str) -> Outbox:
        """Choose the best architectures for the oldest round that has none, and create their train trials.

        If there is no such round, promote runners-up in place of the trainings that had no success. Nothing
        changes if another process has already done so.
        """
        if not (found := self._run(requests.UndecidedRound(job=job)).result):
            return Outbox()
        undecided = UndecidedRound.model_validate(found)
        round = undecided.round
        top = top_of(undecided.candidates, round.size, round.after)
        reply = self._run(requests.DecideRound(job=job, round=round.number, top=top, stamp=undecided.stamp))
        evict(self._connection, job, reply.result)
        return reply.outbox

    def supersede(self, job: str, review: Review) -> Outbox:
        """Cancel the waiting train trials whose architectures are no longer among the best `review.size`."""
        read = Queries(self._connection)
        top = top_of(read.candidates(job, review.size, for_training=True), review.size)
        waiting = read.trials(job, "queued")
        parents = {trial.id: trial.search_trial for trial in waiting if trial.search_trial and trial.round}
        reasons = superseded(parents, top, review.size)
        request = requests.Supersede(
            job=job,
            revision=review.revision,
            after=review.after,
            rounds=review.rounds,
            trials=[requests.Unwanted(trial=trial, reason=reason) for trial, reason in reasons.items()],
        )
        return self._run(request).outbox

    def fire(self, job: str) -> Outbox:
        """Start the job's next round of train trials, if one is ready. Rounds run one at a time."""
        return self._run(requests.Fire(job=job)).outbox

    def close_round(self, job: str, round: int, chord: str, by: Literal["chord", "reconciler"]) -> Outbox:
        """Close a round whose trials have all ended, and start the next."""
        return self._run(requests.CloseRound(job=job, round=round, chord=chord, by=by)).outbox

    def health(self, job: str) -> JobHealth:
        return JobHealth.model_validate(self._run(requests.Health(job=job)).result)

    def expire(self, job: str, trial: int) -> Outbox:
        """End an attempt whose worker has stopped renewing its lease.

        The retry policy decides whether the trial runs again, and the retention policy which files are kept.
        """
        if not (found := self._run(requests.ExpiredLease(job=job, trial=trial)).result):
            return Outbox()
        lease = ExpiredLease.model_validate(found["expired"])
        lost = Outcome(cause="worker_lost", reason=f"worker {lease.worker} was lost")
        result = encoding.result(lost, lease.charged, lease.max_attempts)
        reply = self._run(requests.Expire(job=job, trial=trial, attempt=lease.attempt, result=result))
        evict(self._connection, job, reply.result)
        return reply.outbox

    def resend(self, job: str, trial: int, sent_at: int) -> Outbox:
        """Resend a trial's lost Celery message, unless it has been resent since `sent_at`.

        `sent_at` is when the lost message was sent, in milliseconds on Redis's clock.
        """
        return self._run(requests.Resend(job=job, trial=trial, sent_at=sent_at)).outbox

    def fail_for_environment(self, job: str, stage: str, started_at: int, reason: str) -> Outbox:
        """Fail a job because no worker can build a stage's environment, unless waiting may help."""
        request = requests.FailForEnvironment(job=job, stage=stage, started_at=started_at, reason=reason)
        return self._run(request).outbox

    def time_out(self, job: str) -> Outbox:
        """Stop a job that has reached its timeout."""
        return self._run(requests.TimeOut(job=job)).outbox
