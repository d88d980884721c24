"""A simulated slot's calls to the ledger, through this release's own scheduler and lease renewer."""

import os
from pathlib import Path

from timer import SteppedTimer

from nasq.artifacts.layout import AttemptFiles, AttemptId
from nasq.ledger import Ledger
from nasq.model.lease import Lease
from nasq.model.members import Gpu, Member
from nasq.model.progress import Outcome, Progress
from nasq.policies.result import Result
from nasq.queue.app import lists_of
from nasq.queue.outbox import OutboxRunner
from nasq.worker.attempt.lease import LeaseRenewer, Trouble, final_tail_bytes
from nasq.worker.attempt.observers.silence import SilenceTracker

__all__ = ["Calls", "Gpu", "Member", "lists_of", "progress_of"]

_NO_FILES = AttemptFiles.under(Path(os.devnull), AttemptId("", 0, 0))


def progress_of(metrics, **others):
    return Progress(result=Result(metrics), **others)


class Calls:
    def __init__(self, url):
        self._ledger = Ledger(url)
        self._outboxes = OutboxRunner(self._ledger)

    def heartbeat(self, worker):
        self._outboxes.apply(self._ledger.scheduler.heartbeat(worker))

    def claim(self, worker, job, trial, token, output):
        """Return the functions that look for new output and end the attempt, or None if it may not start."""
        lease = self._outboxes.claim(job, trial, 0, worker, token)
        if not isinstance(lease, Lease):
            return None
        silence = SilenceTracker(lease, output, lambda: _NO_FILES, None, worker.lease_seconds)
        silence.__enter__()
        options = {"lease_seconds": worker.lease_seconds, "is_stopping": bool, "trouble": Trouble()}
        renewer = LeaseRenewer(self._ledger.worker, lease, output, silence=silence, **options)

        renewer._timer = timer = SteppedTimer(renewer._timer._seconds, renewer._renew)

        def watch():
            silence.note()
            renewer.renew_if_trial_reported()
            timer.step()
            assert renewer.status == "keep"

        def finish():
            outcome = Outcome(cause="succeeded", score=-output.end(lease.params))
            progress = renewer.unsent_progress(final_tail_bytes(outcome))
            self._outboxes.apply(
                self._ledger.worker.finish(lease, progress, outcome, worker.store)[1], caller=worker
            )

        return watch, finish
