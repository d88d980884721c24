"""Run each job's sampler ahead of time, so that proposals are ready for the next trials.

In a job that stops trials by a model, the stopping policy takes the sampler's place.
"""

import logging
import math
import time
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING

from nasq.coordinator import stopping
from nasq.ledger import Ledger
from nasq.model.history import HistoryCursor, HistoryPage, SearchState, with_predicted_value
from nasq.model.outbox import Outbox
from nasq.model.stopping import SearchOrders
from nasq.policies.lookahead import batch_size
from nasq.policies.stopping.facts import Decisions, SearchFacts
from nasq.samplers.base import MEASURED, History
from nasq.samplers.registry import sampler_for
from nasq.spec.values import Params

if TYPE_CHECKING:
    from nasq.policies.stopping.policy import StoppingPolicy

log = logging.getLogger(__name__)

_STORE_OUTLOOKS_EVERY_SECONDS = 2
"""Each decision changes every prediction a little. In between, only those of its own trials are stored."""


class Proposer:
    """Runs a job's sampler to make the proposals for its next trials.

    One instance serves all jobs. It caches the samplers and trial histories of the last 64 jobs. Calls for
    different jobs may overlap.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._sampler_of = lru_cache(maxsize=64)(lambda job: _JobSampler(ledger, job))

    def propose(self, job: str) -> Outbox:
        """Make one batch of proposals for the job and store them, if the job needs more.

        Return the Celery messages to publish. If the job needs yet another batch, they include a task that
        calls this method again.
        """
        return self._sampler_of(job).propose()


class _JobSampler:
    """One job's sampler or stopping policy, and the history that it has read so far."""

    def __init__(self, ledger: Ledger, job: str) -> None:
        self._ledger, self._read, self._job = ledger.coordinator, ledger.read, job
        self._spec = ledger.read.spec(job)
        self._revision: int | None = None
        self._version: int | None = None
        self._outlooks_stored_at = -math.inf
        self._start_over()

    def _start_over(self) -> None:
        self._history = History(self._ledger.earlier(self._job))
        self._sampler = sampler_for(self._spec)
        self._policy: StoppingPolicy | None = None
        self._cursor = HistoryCursor()
        self._longest_ended = 0.0

    def propose(self) -> Outbox:
        page = self._read_history()
        if not page.wanted:
            return Outbox()
        if page.search:
            return self._decide(page, page.search)
        count = batch_size(page.lookahead, page.room, page.remaining)
        failure = None
        try:
            proposals = self._sampler.propose(self._history, count)
        except Exception as error:  # an unwatched job is better off with random trials than with none
            failure = self._note_failure(error)
            proposals = self._at_random(count)
        is_short = len(proposals) < count
        waits = is_short and self._space_may_grow(bool(proposals or page.open_trials))
        exhausted = is_short and not waits
        return self._ledger.propose(self._job, proposals, self._cursor, exhausted, waits, failure)

    def _decide(self, page: HistoryPage, search: SearchState) -> Outbox:
        facts = stopping.facts_of(search, page.remaining, self._spec, self._longest_ended)
        failure = None
        try:
            decisions = self._stopping_policy().decide(self._history, facts)
            if not decisions.next and not page.open_trials:
                decisions = self._with_something_to_run(decisions, facts)
            is_exhausted = _has_nothing_new(decisions) and not self._sampler.propose(self._history, 1)
        except Exception as error:
            failure = self._note_failure(error)
            count = batch_size(page.lookahead, facts.room, facts.proposals_left)
            proposals = self._at_random(count)
            decisions = stopping.without_the_policy(facts, proposals, len(proposals) < count)
            is_exhausted = _has_nothing_new(decisions)
        has_open_trials = bool(page.open_trials or stopping.still_suspended(decisions, facts))
        all_outlooks = time.monotonic() - self._outlooks_stored_at >= _STORE_OUTLOOKS_EVERY_SECONDS
        if all_outlooks:
            self._outlooks_stored_at = time.monotonic()
        orders = SearchOrders(
            trials=stopping.orders_of(decisions, search, self._spec, all_outlooks),
            next=list(decisions.next),
            fit=decisions.fit,
            exhausted=search.is_exhausted or (is_exhausted and not self._space_may_grow(has_open_trials)),
            error=failure,
        )
        return self._ledger.decide(self._job, orders, page, search)

    def _with_something_to_run(self, decisions: Decisions, facts: SearchFacts) -> Decisions:
        """Fill the slots of a search in which nothing runs, since no later event would do so."""
        suspended = stopping.still_suspended(decisions, facts)
        if suspended or not facts.proposals_left:
            return replace(decisions, next=suspended)
        proposals = self._sampler.propose(self._history, 1)
        return replace(decisions, next=proposals, is_short=not proposals)

    def _stopping_policy(self) -> "StoppingPolicy":
        if self._policy is None:
            from nasq.policies.stopping.policy import StoppingPolicy  # it loads NumPy and SciPy

            self._policy = StoppingPolicy(self._spec)
        return self._policy

    def _note_failure(self, error: Exception) -> str:
        log.exception("The sampler of job %s failed, so this batch is drawn at random", self._job)
        return f"{type(error).__name__}: {error}"[:300]

    def _at_random(self, count: int) -> list[Params]:
        return sampler_for(self._spec.model_copy(update={"algorithm": "random"})).propose(
            self._history, count
        )

    def _space_may_grow(self, has_trials_to_come: bool) -> bool:
        """Return whether more of the space may be revealed, as by any trial of an Optuna objective."""
        return self._spec.learns_space and self._spec.learns and has_trials_to_come

    def _read_history(self) -> HistoryPage:
        """Read the job's newly started and ended trials from Redis into the sampler's history.

        They are read in pages. Return the last page, which also says whether the job needs more proposals.
        """
        while True:
            page = self._ledger.history(self._job, self._cursor)
            if not page.wanted:
                return page
            if page.rolled_back:
                log.warning("Redis has come back with an older copy of job %s", self._job)
                self._start_over()
                continue
            if self._follow_update(page):
                self._start_over()
                continue
            self._add_to_history(page)
            self._cursor = page.cursor
            if not page.more:
                return page

    def _follow_update(self, page: HistoryPage) -> bool:
        """Read the job's spec if it may have changed. Return whether the history so far is out of date."""
        if page.revision == self._revision:
            return False
        before, self._spec = self._spec, self._read.spec(self._job)
        has_new_version = self._version not in (None, page.version)
        self._revision, self._version = page.revision, page.version
        return has_new_version or before.search.early_stopping != self._spec.search.early_stopping

    def _add_to_history(self, page: HistoryPage) -> None:
        self._history.has_budget = page.has_budget
        for started in page.started:
            self._history.start(started.trial, started.params)
        for ended in page.ended:
            state, metrics = ended.state, ended.metrics
            if ended.is_measurement and state == "succeeded":
                state = MEASURED
            if ended.is_predicted:
                metrics = with_predicted_value(metrics, self._spec.metric.name, ended.outlook)
            self._history.end(ended.trial, state, metrics, ended.suggested, ended.curve)
            if ended.points:
                self._longest_ended = max(self._longest_ended, ended.points[-1][0])
        for trial in page.abandoned:
            self._history.abandon(trial)


def _has_nothing_new(decisions: Decisions) -> bool:
    """Return whether the sampler ran short, and no new architecture is among the next trials."""
    return decisions.is_short and all(isinstance(entry, int) for entry in decisions.next)
