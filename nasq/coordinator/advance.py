"""Moving a job on: keeping proposals ready, and firing its rounds."""

import threading
from collections.abc import Callable
from functools import lru_cache

from nasq.ledger.ledger import Ledger
from nasq.queue.dispatch import Dispatcher
from nasq.search.samplers import Sampler, sampler_for

_BATCH = 500


class Advancer:
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher) -> None:
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._lock = threading.Lock()
        # A job's space, algorithm and seed never change, and its architectures only grow.
        self._search: Callable[[str], tuple[Sampler, set[str]]] = lru_cache(maxsize=256)(
            lambda job: (sampler_for(ledger.read.spec(job)), set())
        )

    def advance(self, job: str) -> None:
        self._dispatcher.send(self._ledger.coordinator.fire(job))
        with self._lock:
            self._propose(job)

    def _propose(self, job: str) -> None:
        """One batch. If the job wants more, the ledger asks for another advance."""
        sampler, seen = self._search(job)
        accepted = False
        while not accepted:
            wanted, fingerprints = self._ledger.coordinator.demand(job, len(seen))
            seen.update(fingerprints)
            if not wanted:
                return
            count = min(wanted, _BATCH)
            proposals = sampler.propose(seen, count)
            accepted, outbox = self._ledger.coordinator.propose(
                job, len(seen), proposals, len(proposals) < count
            )
            self._dispatcher.send(outbox)
