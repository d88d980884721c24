"""Hold back a signal to stop while a helper saves the step that it has just reported."""

from __future__ import annotations

import math
import os
import signal
import threading
import time
from typing import Any

# SIGTERM ends the workers of PyTorch's `DataLoader` too, and its handler of SIGCHLD then raises an error.
_SIGNALS = (signal.SIGTERM, signal.SIGCHLD)


class HeldSignals:
    """Delays signals from `hold` until `release`, which gives them to the handlers that were there before.

    Only the main thread can change handlers. On any other, both methods do nothing.
    """

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._handlers: dict[int, Any] = {}
        self._received: set[int] = set()
        self._until = -math.inf

    def hold(self, seconds: float = math.inf) -> None:
        """Hold signals back from now on, for at most `seconds`."""
        if threading.current_thread() is not threading.main_thread():
            return
        self._pid, self._until = os.getpid(), time.monotonic() + seconds
        for number in _SIGNALS:
            handler = signal.getsignal(number)
            # None stands for a handler that is not Python's, and could not be put back.
            ends_process = number == signal.SIGTERM and handler == signal.SIG_DFL
            if (ends_process or callable(handler)) and handler != self._receive:
                self._handlers[number] = handler
                signal.signal(number, self._receive)

    def release(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        self._until = -math.inf
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._receive:
                signal.signal(number, handler)
        received, self._received = self._received, set()
        for number in _SIGNALS:
            if number in received:
                signal.raise_signal(number)

    def _receive(self, number: int, frame: Any) -> None:
        if os.getpid() != self._pid:  # a forked child has inherited this handler
            self._received, self._until = set(), -math.inf
        seconds = self._until - time.monotonic()
        if seconds <= 0:
            self._received.discard(number)
            self.release()
            self._pass_on(number, frame)
            return
        self._received.add(number)
        if seconds < math.inf:
            reminder = threading.Timer(seconds, self._remind, [number])
            reminder.daemon = True
            reminder.start()

    def _pass_on(self, number: int, frame: Any) -> None:
        handler = self._handlers[number]
        if callable(handler):
            handler(number, frame)
        elif signal.getsignal(number) == handler:  # or else a newer handler has called this one
            signal.raise_signal(number)

    def _remind(self, number: int) -> None:
        if number in self._received:
            os.kill(self._pid, number)
