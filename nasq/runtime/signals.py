"""Tell the worker when a trial's Python code has come to its end without a signal to stop.

A shutdown may signal a trial just before its worker, and a trial that handles the signal may exit with status
0. So the worker waits a moment before it accepts a result, unless it has this confirmation.
"""

from __future__ import annotations

import os
import resource
import signal
from contextlib import suppress

from nasq.runtime.trial import current_trial

UNSIGNALLED = "nasq.unsignalled"
"""The key in the metrics file for that confirmation."""
STOP_SIGNALS = frozenset({signal.SIGTERM, signal.SIGINT, signal.SIGHUP})

_PIPE_BYTES = 4096


class SignalWatch:
    """Records the signals that Python's handlers receive from now on, and leaves the handlers as they are."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._reader, False)
        os.set_blocking(self._writer, False)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)

    def confirm_if_unsignalled(self) -> None:
        """Stop recording, and write the confirmation if it is known that no signal to stop has come."""
        if os.getpid() != self._pid or signal.set_wakeup_fd(-1) != self._writer:  # asyncio sets its own
            return
        if resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss:  # the signal may have ended only a child
            return
        received = b""
        with suppress(OSError):
            received = os.read(self._reader, _PIPE_BYTES)
        trial = current_trial()
        if len(received) < _PIPE_BYTES and STOP_SIGNALS.isdisjoint(received) and trial._metrics_file:
            with suppress(OSError):  # as on a full disk; the worker then waits
                trial._write({UNSIGNALLED: True})
