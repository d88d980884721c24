"""Run each job's sampler ahead of time, so that architectures (proposals) are ready for the next trials."""

import logging
from functools import lru_cache

from nasq.ledger import Ledger
from nasq.ledger.messages import HistoryPage, Outbox
from nasq.policies.lookahead import batch_size
from nasq.samplers.base import History
from nasq.samplers.random import RandomSampler
from nasq.samplers.registry import sampler_for

log = logging.getLogger(__name__)


class Proposer:
    """Runs a job's sampler to choose the architectures (proposals) for its next trials.

    One instance serves all jobs. It caches the samplers and trial histories of the last 64 jobs.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._sampler_of = lru_cache(maxsize=64)(lambda job: _JobSampler(ledger, job))

    def propose(self, job: str) -> Outbox:
        """Sample one batch of architectures for the job and store them, if the job needs more.

        Return the Celery messages to publish. If the job needs yet another batch, they include a task that
        calls this method again.
        """
        try:
            return self._sampler_of(job).propose()
        except KeyError:  # the ledger has gone back, as to a backup, and the next call must read it anew
            self._sampler_of.cache_clear()
            raise


class _JobSampler:
    """One job's sampler, and the history that it has read so far."""

    def __init__(self, ledger: Ledger, job: str) -> None:
        self._ledger, self._job = ledger.coordinator, job
        self._spec = ledger.read.spec(job)  # nothing that a sampler reads of it can be updated
        self._sampler = sampler_for(self._spec)
        self._history = History(self._ledger.earlier(job))
        self._trials = self._completions = 0

    def propose(self) -> Outbox:
        if not (page := self._read_history()).wanted:
            return Outbox()
        count = batch_size(page.lookahead, page.room, page.remaining)
        try:
            proposals = self._sampler.propose(self._history, count)
        except Exception:  # a job that nobody watches is better off with random trials than with none
            log.exception("The sampler of job %s failed, so this batch is drawn at random", self._job)
            proposals = RandomSampler(self._spec).propose(self._history, count)
        return self._ledger.propose(self._job, proposals, self._completions, len(proposals) < count)

    def _read_history(self) -> HistoryPage:
        """Read the job's newly started and ended trials from Redis into the sampler's history.

        They are read in pages. Return the last page, which also says whether the job needs more
        architectures.
        """
        while (page := self._ledger.history(self._job, self._trials, self._completions)).wanted:
            for started in page.started:
                self._history.start(started.trial, started.params)
            for ended in page.ended:
                self._history.end(ended.trial, ended.state, ended.metrics)
            self._trials, self._completions = page.trials, self._completions + len(page.ended)
            if not page.more:
                break
        return page
