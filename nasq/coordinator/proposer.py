"""Moving a job on: keeping proposals ready, and firing its rounds."""

import logging
import threading
from functools import lru_cache

from nasq.ledger import Ledger
from nasq.ledger.encoding import MOST_PROPOSALS
from nasq.ledger.messages import Outbox
from nasq.queue.dispatcher import Dispatcher
from nasq.samplers.base import History
from nasq.samplers.random import RandomSampler
from nasq.samplers.registry import sampler_for

log = logging.getLogger(__name__)


class Search:
    """One job's sampler, and the history that it has read so far."""

    def __init__(self, ledger: Ledger, job: str) -> None:
        self._ledger, self._job = ledger.coordinator, job
        self._spec = ledger.read.spec(job)  # nothing that a sampler reads of it can be updated
        self._sampler = sampler_for(self._spec)
        self._history = History(self._ledger.earlier(job))
        self._trials = self._completions = 0

    def propose(self) -> Outbox:
        """One batch. If the job wants more, the ledger asks for another advance."""
        if not (count := min(self._catch_up(), MOST_PROPOSALS)):
            return Outbox()
        try:
            proposals = self._sampler.propose(self._history, count)
        except Exception:  # a job that nobody watches is better off with random trials than with none
            log.exception("The sampler of job %s failed, so this batch is drawn at random", self._job)
            proposals = RandomSampler(self._spec).propose(self._history, count)
        return self._ledger.propose(self._job, proposals, self._completions, len(proposals) < count)

    def _catch_up(self) -> int:
        """Returns how many proposals the job wants."""
        while (news := self._ledger.news(self._job, self._trials, self._completions)).wanted:
            for started in news.started:
                self._history.start(started.trial, started.params)
            for ended in news.ended:
                self._history.end(ended.trial, ended.state, ended.metrics)
            self._trials, self._completions = news.trials, self._completions + len(news.ended)
            if not news.more:
                break
        return news.wanted


class Proposer:
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher) -> None:
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._lock = threading.Lock()
        self._search = lru_cache(maxsize=64)(lambda job: Search(ledger, job))

    def advance(self, job: str) -> None:
        self._dispatcher.send(self._ledger.coordinator.fire(job))
        with self._lock:
            try:
                self._dispatcher.send(self._search(job).propose())
            except (
                KeyError
            ):  # the ledger has gone back, as to a backup, and the next advance must read it anew
                self._search.cache_clear()
                raise
