"""The owner's end of a template."""

import json
import os
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nasq.guard.process import GuardedProcess

_TICK_SECONDS = 0.1
_EXIT_SECONDS = 3
"""For the exit handlers of what a template has imported."""


class Unforkable(Exception):
    """The message says why."""


class ForkServer:
    """A template, as the guard of one tree after another. It runs under a guard itself.

    This returns once it has imported `modules`, and calls `meanwhile` over and over with what it prints.
    `patience` is the seconds that this may take, and `idle` those after which an unused template exits.
    """

    def __init__(
        self,
        python: str,
        modules: list[str],
        *,
        cwd: Path,
        env: dict[str, str],
        grace: float,
        patience: float,
        idle: float,
        meanwhile: Callable[[bytes], None],
    ) -> None:
        self.orders, theirs = socket.socketpair()
        reader, writer = os.pipe()
        with theirs, os.fdopen(writer, "wb"):
            command = [python, "-m", "nasq.guard.forkserver", str(idle), *modules]
            self._process = GuardedProcess(
                command, cwd=cwd, env=env, output=writer, input=theirs.fileno(), grace=grace + 1
            )
        try:
            self._await_imports(reader, patience, meanwhile)
        except BaseException:
            self.dismiss(within=0)
            raise
        finally:
            os.close(reader)
        self._idle = idle
        self._used = time.monotonic()

    def is_usable(self) -> bool:
        """Not if it is about to exit, which would cost the trial an attempt."""
        return time.monotonic() - self._used < self._idle * 0.75 and not self._process.has_ended()

    def release(self, *, abandoned: bool) -> None:
        self._used = time.monotonic()
        if abandoned:
            self.dismiss()

    def clear_up(self) -> None:
        """Its own guard does."""

    def dismiss(self, within: float = _EXIT_SECONDS) -> None:
        with suppress(OSError):
            self.orders.shutdown(socket.SHUT_RDWR)
        self.orders.close()
        self._process.has_ended(within)
        self._process.kill()

    def _await_imports(self, output: int, patience: float, meanwhile: Callable[[bytes], None]) -> None:
        deadline, said = time.monotonic() + patience, b""
        sources = [output, self.orders.fileno()]
        while not said.endswith(b"\n"):
            if time.monotonic() > deadline:
                raise Unforkable(f"importing ahead took over {patience:g} s")
            ready = select.select(sources, [], [], _TICK_SECONDS)[0]
            printed = os.read(output, 65_536) if output in ready else b""
            meanwhile(printed)
            if output in ready and not printed:
                sources.remove(output)
            elif ready and not printed:
                if not (more := self.orders.recv(65_536)):
                    ended = self._process.wait()
                    raise Unforkable(f"the template ended: {ended.not_started or f'status {ended.status}'}")
                said += more
        if cause := json.loads(said):
            raise Unforkable(cause)
