"""Run a command so that it and all of its descendants are killed if the calling process dies."""

import json
import os
import select
import socket
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil


@dataclass(frozen=True)
class Exit:
    """How a `GuardedProcess` ended. The root process is the one that ran the command."""

    status: int | None = None
    """The root process's exit status, or the negated number of the signal that killed it."""
    not_started: str | None = None
    """Why the command could not be started."""
    abandoned: bool = False
    """Whether the command was stopped because the caller's heartbeats ended, or its guard was killed."""
    at: float | None = None
    """When the root process ended, by `time.monotonic`."""
    stopped: bool = False
    """Whether the root process was sent SIGTERM, and did not end by itself."""


class GuardClient(Protocol):
    """A handle to a guard, which starts a command and kills it if this process dies.

    `control` is the socket on which the guard is asked to start a command.
    """

    control: socket.socket

    def kill_orphans(self) -> None:
        """Kill the processes that are left over because their guard was itself killed."""

    def release(self, *, abandoned: bool) -> None:
        """Stop the guard or keep it for reuse, now that its command has ended."""


class _ProgramGuard:
    """Starts a guard (`nasq.guard.main`) in a new session, and is the handle to it."""

    def __init__(self, reuse: bool) -> None:
        self._reuse = reuse
        self.control, guard_end = socket.socketpair()
        with guard_end:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nasq.guard.main"],
                stdin=guard_end.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def kill_orphans(self) -> None:
        """Kill every process left in the session of the guard, which has died.

        The session's id is the guard's process id. The guard is not yet reaped, so no other process can have
        that id.
        """
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self.process.pid:
                    process.kill()

    def release(self, *, abandoned: bool) -> None:
        if self._reuse and not abandoned and not _idle_guards:
            _idle_guards.append(self)
            return
        with suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)  # after only a close, a forked child would keep it open
        self.control.close()
        self.process.wait()


_idle_guards: list[_ProgramGuard] = []
"""At most one idle guard process, kept for reuse: starting one costs more than the rest of a short trial."""


def _program_guard(reuse: bool) -> _ProgramGuard:
    """Return a guard to run a command under.

    If `reuse` is true and an idle guard is still alive, return that one. Otherwise start a new one.
    """
    while reuse and _idle_guards:
        guard = _idle_guards.pop()
        if guard.process.poll() is None:
            return guard
        guard.release(abandoned=True)
    return _ProgramGuard(reuse)


class GuardedProcess:
    """A process tree that its guard kills when the process that created this object dies.

    Args:
        command: The program and its arguments.
        cwd: The working folder.
        env: The environment variables. With a fork server as `guard`, they are added to the server's.
        output: The file descriptor for stdout and stderr.
        grace: The seconds from SIGTERM to SIGKILL.
        heartbeat_timeout: If given, the tree is also killed after so many seconds without a `heartbeat`.
        root_only: Whether SIGTERM goes only to the root process, and not to its descendants.
        respects_permissions: Whether even root cannot write to read-only files in the tree. Linux only.
        reuse: Whether the guard may stay for the next tree, for as long as this process lives.
        input: The file descriptor for stdin. The default is /dev/null.
        guard: A fork server to fork the tree from. By default an ordinary guard runs the command.
    """

    def __init__(
        self,
        command: list[str],
        *,
        cwd: Path,
        env: dict[str, str],
        output: int,
        grace: float,
        heartbeat_timeout: float | None = None,
        root_only: bool = False,
        respects_permissions: bool = False,
        reuse: bool = False,
        input: int | None = None,
        guard: GuardClient | None = None,
    ) -> None:
        self._guard = guard or _program_guard(reuse)
        self._channel, guard_end = socket.socketpair()
        with guard_end, suppress(OSError):
            files = [guard_end.fileno(), output]
            if input is not None:
                files.append(input)
            socket.send_fds(self._guard.control, [b"."], files)
        request = {
            "command": command,
            "cwd": str(cwd),
            "env": env,
            "grace": grace,
            "heartbeat_timeout": heartbeat_timeout,
            "root_only": root_only,
            "respects_permissions": respects_permissions,
            "last": not reuse,
        }
        with suppress(OSError):  # if the guard is gone, `wait` reports that
            self._channel.sendall(json.dumps(request).encode() + b"\n")
        self._exit: Exit | None = None
        self._heartbeat_interval = (heartbeat_timeout or 0) / 16
        self._next_heartbeat = time.monotonic() + self._heartbeat_interval

    def fileno(self) -> int:
        """Return a file descriptor that becomes readable once the whole tree has ended."""
        return self._channel.fileno()

    def has_ended(self, within: float = 0) -> bool:
        """Return whether the whole tree has ended, waiting up to `within` seconds for that."""
        if self._exit is not None:
            return True
        poller = select.poll()  # select() fails on high descriptors, which a user's program may have
        poller.register(self, select.POLLIN)
        return bool(poller.poll(within * 1000))

    def heartbeat(self) -> None:
        """Send a heartbeat if one is due, so that the tree's guard does not kill it for a timeout.

        Frequent calls are cheap.
        """
        now = time.monotonic()
        if now >= self._next_heartbeat:
            self._next_heartbeat = now + self._heartbeat_interval
            self._send(b".")

    def stop(self) -> None:
        """Have the process tree sent SIGTERM now, and SIGKILL after the grace period. Do not wait for it."""
        self._send(b"s")

    def wait(self) -> Exit:
        """Block until the whole tree has ended, and return how it ended."""
        if self._exit is None:
            line = b""
            with self._channel, suppress(OSError), self._channel.makefile("rb") as reply:
                line = reply.readline()
            if line:
                self._exit = Exit(**json.loads(line))
            else:
                self._guard.kill_orphans()
                self._exit = Exit(abandoned=True)
            self._guard.release(abandoned=self._exit.abandoned)
        return self._exit

    def kill(self) -> Exit:
        """Kill the whole tree with no grace period, and wait for it to end."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        return self.wait()

    def _send(self, message: bytes) -> None:
        with suppress(OSError):
            self._channel.send(message, socket.MSG_DONTWAIT)
