"""Run each job's sampler ahead of time, so that proposals are ready for the next trials."""

import logging
from functools import lru_cache

from nasq.ledger import Ledger
from nasq.model.history import HistoryCursor, HistoryPage
from nasq.model.outbox import Outbox
from nasq.policies.lookahead import batch_size
from nasq.samplers.base import MEASURED, History
from nasq.samplers.registry import sampler_for

log = logging.getLogger(__name__)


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
    """One job's sampler, and the history that it has read so far."""

    def __init__(self, ledger: Ledger, job: str) -> None:
        self._ledger, self._job = ledger.coordinator, job
        self._spec = ledger.read.spec(job)  # nothing that a sampler reads of it can be updated
        self._start_over()

    def _start_over(self) -> None:
        self._history = History(self._ledger.earlier(self._job))
        self._sampler = sampler_for(self._spec)
        self._cursor = HistoryCursor()

    def propose(self) -> Outbox:
        page = self._read_history()
        if not page.wanted:
            return Outbox()
        count = batch_size(page.lookahead, page.room, page.remaining)
        failure = None
        try:
            proposals = self._sampler.propose(self._history, count)
        except Exception as error:  # an unwatched job is better off with random trials than with none
            failure = f"{type(error).__name__}: {error}"[:300]
            log.exception("The sampler of job %s failed, so this batch is drawn at random", self._job)
            at_random = sampler_for(self._spec.model_copy(update={"algorithm": "random"}))
            proposals = at_random.propose(self._history, count)
        is_short = len(proposals) < count
        # Any trial of an Optuna objective may reveal more of the space.
        may_grow = self._spec.learns_space and self._spec.learns and bool(proposals or page.open_trials)
        waits = is_short and may_grow
        exhausted = is_short and not waits
        return self._ledger.propose(self._job, proposals, self._cursor, exhausted, waits, failure)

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
            for started in page.started:
                self._history.start(started.trial, started.params)
            for ended in page.ended:
                state = ended.state
                if ended.is_measurement and state == "succeeded":
                    state = MEASURED
                self._history.end(ended.trial, state, ended.metrics, ended.suggested)
            for trial in page.abandoned:
                self._history.abandon(trial)
            self._cursor = page.cursor
            if not page.more:
                return page
