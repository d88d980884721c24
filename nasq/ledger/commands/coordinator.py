"""The commands that the coordinator and its reconciler send to the ledger: `lua/commands/coordinator.lua`."""

import json
from typing import Any, Literal

from nasq.ledger.commands import encoding
from nasq.ledger.commands.queries import Queries
from nasq.ledger.commands.worker import evict
from nasq.ledger.connection import Commands
from nasq.model.health import ExpiredLease, JobHealth
from nasq.model.history import HistoryCursor, HistoryPage, SearchState
from nasq.model.outbox import Outbox
from nasq.model.progress import Outcome
from nasq.model.rounds import Review, RoundWork, UndecidedRound
from nasq.model.stopping import SearchOrders, TrialOrder
from nasq.policies.promotion import superseded, top_of
from nasq.spec.values import Params

_PAGE = 1000


class CoordinatorOps(Commands):
    """Stores proposals, runs rounds, and repairs faults."""

    def history(self, job: str, cursor: HistoryCursor) -> HistoryPage:
        """Read the next page of the search trials that have started or ended since `cursor`."""
        return HistoryPage.model_validate(
            self._run("coordinator.history", job=job, cursor=cursor.model_dump(), most=_PAGE, grows=False)
        )

    def earlier(self, job: str) -> list[Any]:
        """Read the results that the job was given for its warm start."""
        reply = self._run("coordinator.earlier", job=job, grows=False, slow=True)
        return list(json.loads(reply.data or "[]"))

    def propose(
        self,
        job: str,
        proposals: list[Params],
        cursor: HistoryCursor,
        exhausted: bool,
        waits: bool = False,
        error: str | None = None,
    ) -> Outbox:
        """Replace the job's proposals.

        `cursor` says how much of the job's history the sampler knew. `exhausted` says that it has nothing
        more to propose, and `waits` that it has nothing more until the next result. `error` is what it has
        raised, if the proposals are drawn at random instead.
        """
        architectures = list(map(encoding.architecture, proposals))
        batch = {
            "proposals": architectures,
            "informed": cursor.results,
            "exhausted": exhausted,
            "waits": waits,
        }
        return self._run(
            "coordinator.propose", job=job, batch=batch, cursor=cursor.model_dump(), error=error
        ).outbox

    def decide(self, job: str, orders: SearchOrders, page: HistoryPage, search: SearchState) -> Outbox:
        """Carry out what the stopping policy has decided on reading `page`, unless that is overtaken."""
        return self._run(
            "stopping.decide",
            job=job,
            cursor=page.cursor.model_dump(),
            revision=page.revision,
            batches=search.batches,
            changes=search.changes,
            orders=list(map(_encoded_order, orders.trials)),
            next=list(map(_encoded_entry, orders.next)),
            fit=orders.fit,
            exhausted=orders.exhausted,
            error=orders.error,
        ).outbox

    def round_work(self, job: str) -> RoundWork:
        return RoundWork.model_validate(self._run("coordinator.round_work", job=job, grows=False))

    def decide_round(self, job: str) -> Outbox:
        """Choose the best architectures for the oldest round that has none, and create their train trials.

        If there is no such round, promote runners-up in place of the trainings that had no success. Nothing
        changes if another process has already done so.
        """
        found = self._run("coordinator.undecided_round", job=job, grows=False)
        if not found:
            return Outbox()
        undecided = UndecidedRound.model_validate(found)
        round = undecided.round
        top = top_of(undecided.candidates, round.size, round.after)
        reply = self._run(
            "coordinator.decide_round", job=job, round=round.number, top=top, stamp=undecided.stamp
        )
        evict(self._connection, job, reply)
        return reply.outbox

    def supersede(self, job: str, review: Review) -> Outbox:
        """Cancel the waiting train trials whose architectures are no longer among the best `review.size`."""
        read = Queries(self._connection)
        top = top_of(read.candidates(job, review.size, for_training=True), review.size)
        waiting = read.trials(job, "queued")
        parents = {trial.id: trial.search_trial for trial in waiting if trial.search_trial and trial.round}
        reasons = superseded(parents, top, review.size)
        return self._run(
            "coordinator.supersede",
            job=job,
            revision=review.revision,
            after=review.after,
            rounds=review.rounds,
            trials=encoding.unwanted(reasons),
        ).outbox

    def fire(self, job: str) -> Outbox:
        """Start the job's next round of train trials, if one is ready. Rounds run one at a time."""
        return self._run("coordinator.fire", job=job).outbox

    def close_round(self, job: str, round: int, chord: str, by: Literal["chord", "reconciler"]) -> Outbox:
        """Close a round whose trials have all ended, and start the next."""
        return self._run("coordinator.close_round", job=job, round=round, chord=chord, by=by).outbox

    def health(self, job: str) -> JobHealth:
        """Read the facts about a job that the reconciler checks for faults.

        It writes nothing, but counts as a command that grows the ledger. A Redis that is out of memory then
        refuses it, as it refuses lease renewals, so the reconciler sees an outage.
        """
        return JobHealth.model_validate(self._run("coordinator.health", job=job))

    def expire(self, job: str, trial: int) -> Outbox:
        """End an attempt whose worker has stopped renewing its lease.

        The retry policy decides whether the trial runs again, and the retention policy which files are kept.
        """
        found = self._run("coordinator.expired_lease", job=job, trial=trial)
        if not found:
            return Outbox()
        lease = ExpiredLease.model_validate(found["expired"])
        lost = Outcome(cause="worker_lost", reason=f"worker {lease.worker} was lost")
        result = encoding.result(lost, lease.charged, lease.max_attempts)
        reply = self._run("coordinator.expire", job=job, trial=trial, attempt=lease.attempt, result=result)
        evict(self._connection, job, reply)
        return reply.outbox

    def resend(self, job: str, trial: int, sent_at: int) -> Outbox:
        """Resend a trial's lost Celery message, unless it has been resent since `sent_at`.

        `sent_at` is when the lost message was sent, in milliseconds on Redis's clock.
        """
        return self._run("coordinator.resend", job=job, trial=trial, sent_at=sent_at).outbox

    def fail_for_asset(self, job: str, stage: str, started_at: int, reason: str) -> Outbox:
        """Fail a job because no worker can prepare a stage's assets, unless waiting may help."""
        return self._run(
            "coordinator.fail_for_asset",
            job=job,
            stage=stage,
            started_at=started_at,
            reason=reason,
            slow=True,
        ).outbox

    def time_out(self, job: str) -> Outbox:
        """Stop a job that has reached its timeout."""
        return self._run("coordinator.time_out", job=job, slow=True).outbox


def _encoded_order(order: TrialOrder) -> encoding.Arguments:
    encoded = order.model_dump(exclude={"outlook"})
    encoded["judged_step"] = encoding.exact(order.judged_step)
    if order.outlook:
        encoded["outlook"] = order.outlook.model_dump_json()
    return encoded


def _encoded_entry(entry: int | Params) -> encoding.Arguments:
    if isinstance(entry, int):
        return {"trial": entry}
    return encoding.architecture(entry)
