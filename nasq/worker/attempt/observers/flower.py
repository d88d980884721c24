"""Send a running trial's status to Flower."""

import threading
import time
from collections.abc import Callable

from nasq._util.background import BackgroundExecutor
from nasq.ledger.messages import TrialStatus

_INTERVAL_SECONDS = 3
_REPEAT_EVERY = 10
"""An unchanged status is sent again after this many intervals, for a Flower that has started since."""


class FlowerReporter:
    """Sends a running trial's status to Flower every few seconds.

    The sends run on the slot's background executor, since one that hangs must not delay a lease renewal.
    `read_status` returns None when there is nothing to show.
    """

    def __init__(
        self,
        read_status: Callable[[], TrialStatus | None],
        announce: Callable[[TrialStatus], None],
        executor: BackgroundExecutor,
    ) -> None:
        self._read_status = read_status
        self._announce = announce
        self._executor = executor
        self._due = time.monotonic() + _INTERVAL_SECONDS
        self._queued = threading.Lock()  # locked from queueing a send to its end, so at most one waits
        self._sending = threading.Lock()
        self._closed = False
        self._last_sent: str | None = None
        self._intervals_since_sent = 0

    def poll(self) -> None:
        """Queue a status update for Flower if one is due, or skip the update if the executor is full.

        This never blocks, and may be called from any thread.
        """
        if (now := time.monotonic()) >= self._due and self._queued.acquire(blocking=False):
            self._due = now + _INTERVAL_SECONDS
            if not self._executor.try_submit(self._send):
                self._queued.release()

    def close(self) -> None:
        """Wait for any update that is being sent to Flower, and send no more.

        A late `running` update could otherwise overwrite the trial's final state.
        """
        with self._sending:
            self._closed = True

    def _send(self) -> None:
        try:
            with self._sending:
                if not self._closed and (status := self._read_status()):
                    self._announce_if_new(status)
        finally:
            self._queued.release()

    def _announce_if_new(self, status: TrialStatus) -> None:
        self._intervals_since_sent += 1
        text = repr(status)  # compared as text, since NaN never equals itself
        if text != self._last_sent or self._intervals_since_sent >= _REPEAT_EVERY:
            self._announce(status)
            self._last_sent, self._intervals_since_sent = text, 0
