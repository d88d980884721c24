"""Start and control a fork server."""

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
"""How long the exit handlers of preloaded modules may take when a fork server stops."""


class Unforkable(Exception):
    """A fork server could not start, or is unsafe to fork. The message gives the cause."""


class ForkServer:
    """A handle to a fork server.

    To run a trial in it, pass this object as the `guard` argument of `GuardedProcess`. It runs one trial at a
    time, and is itself killed if this process dies.

    The fork server itself runs under an ordinary guard. The constructor returns once preloading is done.

    Args:
        python: The interpreter to run.
        modules: The modules to preload.
        cwd: The fork server's working folder.
        env: The fork server's environment variables.
        grace: The seconds from SIGTERM to SIGKILL for a trial. The fork server itself gets one second more.
        preload_timeout: The most seconds that preloading may take.
        idle_timeout: The seconds after which an unused fork server exits.
        on_output: Called repeatedly during preloading, with any new output of the fork server.

    Raises:
        Unforkable: Preloading failed, timed out, or left the process unsafe to fork.
    """

    def __init__(
        self,
        python: str,
        modules: list[str],
        *,
        cwd: Path,
        env: dict[str, str],
        grace: float,
        preload_timeout: float,
        idle_timeout: float,
        on_output: Callable[[bytes], None],
    ) -> None:
        self.control, server_end = socket.socketpair()
        reader, writer = os.pipe()
        with server_end, os.fdopen(writer, "wb"):
            command = [python, "-m", "nasq.guard.forkserver", str(idle_timeout), *modules]
            self._process = GuardedProcess(
                command, cwd=cwd, env=env, output=writer, input=server_end.fileno(), grace=grace + 1
            )
        try:
            self._await_imports(reader, preload_timeout, on_output)
        except BaseException:
            self.stop(within=0)
            raise
        finally:
            os.close(reader)
        self._idle = idle_timeout
        self._last_used = time.monotonic()

    def is_usable(self) -> bool:
        """Return whether the fork server is alive and not close to its idle timeout.

        If the fork server exited just as it was given a trial, that run of the trial would fail.
        """
        return time.monotonic() - self._last_used < self._idle * 0.75 and not self._process.has_ended()

    def release(self, *, abandoned: bool) -> None:
        """Reset the fork server's idle timer after a trial, or stop the server if `abandoned` is true.

        A trial is abandoned if it was stopped because contact with this process was lost, or because the fork
        server was signalled or killed.
        """
        self._last_used = time.monotonic()
        if abandoned:
            self.stop()

    def kill_orphans(self) -> None:
        """Do nothing: if the fork server dies, its own guard kills the processes left behind."""

    def stop(self, within: float = _EXIT_SECONDS) -> None:
        """Ask the fork server to exit, and kill it if it still runs after `within` seconds."""
        with suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)
        self.control.close()
        self._process.has_ended(within)
        self._process.kill()

    def _await_imports(self, output: int, preload_timeout: float, on_output: Callable[[bytes], None]) -> None:
        deadline, reply = time.monotonic() + preload_timeout, b""
        sources = [output, self.control.fileno()]
        while not reply.endswith(b"\n"):
            if time.monotonic() > deadline:
                raise Unforkable(f"preloading took over {preload_timeout:g} s")
            ready = select.select(sources, [], [], _TICK_SECONDS)[0]
            printed = b""
            if output in ready:
                printed = os.read(output, 65_536)
            on_output(printed)
            if output in ready and not printed:
                sources.remove(output)
            elif ready and not printed:
                more = self.control.recv(65_536)
                if not more:
                    ended = self._process.wait()
                    how = ended.not_started or f"status {ended.status}"
                    raise Unforkable(f"the fork server ended: {how}")
                reply += more
        cause = json.loads(reply)
        if cause:
            raise Unforkable(cause)
