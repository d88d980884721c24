"""Keeping a lease while its attempt runs."""

from nasq.errors import UnreachableError
from nasq.ledger.ledger import Ledger
from nasq.ledger.messages import Lease, Progress
from nasq.ledger.working import Verdict
from nasq.ticker import Ticker
from nasq.worker.capture import Capture

_LIVE_TAIL_BYTES = 32_000


class LeaseKeeper(Ticker):
    """Renews on a thread of its own, so that a Redis outage never blocks the trial's output."""

    def __init__(self, ledger: Ledger, lease: Lease, seconds: float) -> None:
        super().__init__(min(seconds / 8, 1), self._renew, at_once=False)
        self.verdict: Verdict = "keep"
        self.capture: Capture | None = None
        self._ledger = ledger
        self._lease = lease
        self._lease_seconds = seconds
        self._unsent: dict[tuple[int, str], float] = {}
        self._log_sent: int | None = None

    def unsent(self, tail_bytes: int) -> Progress:
        """Everything that the ledger has not confirmed."""
        progress = self.capture.progress(tail_bytes) if self.capture else Progress()
        self._unsent.update(progress.steps)
        return progress.model_copy(update={"steps": dict(self._unsent)})

    def _renew(self) -> None:
        progress = self.unsent(_LIVE_TAIL_BYTES)
        log_end = progress.log_end
        if log_end == self._log_sent:
            progress = progress.model_copy(update={"log_tail": b"", "log_end": None})
        try:
            self.verdict = self._ledger.worker.renew(self._lease, progress, self._lease_seconds)
        except UnreachableError:  # the trial goes on; the worker's heartbeat logs the outage
            return
        self._unsent.clear()
        self._log_sent = log_end
