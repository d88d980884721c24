"""The owner's end of a guard."""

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
    status: int | None = None
    """The exit status, or minus the number of the signal."""
    not_started: str | None = None
    abandoned: bool = False
    """The tree was stopped because its owner fell silent, or because its guard was killed."""
    at: float | None = None
    """When its first process ended, by `time.monotonic`."""
    stopped: bool = False
    """Whether its first process was sent SIGTERM, and did not end by itself."""


class GuardClient(Protocol):
    orders: socket.socket

    def clear_up(self) -> None:
        """It was killed in the middle of a tree."""

    def release(self, *, abandoned: bool) -> None:
        """Its tree is gone."""


class _ProgramGuard:
    """A guard that starts programs, in a session of its own."""

    def __init__(self, reuse: bool) -> None:
        self._reuse = reuse
        self.orders, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nasq.guard.main"],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def clear_up(self) -> None:
        """It is not yet reaped, so its id is still its own."""
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self.process.pid:
                    process.kill()

    def release(self, *, abandoned: bool) -> None:
        if self._reuse and not abandoned and not _idle:
            _idle.append(self)
            return
        with suppress(OSError):
            self.orders.shutdown(socket.SHUT_RDWR)  # closing alone leaves it with any forked child
        self.orders.close()
        self.process.wait()


_idle: list[_ProgramGuard] = []
"""Starting a guard costs more than all else that a short trial does, so a slot keeps one."""


def _program_guard(reuse: bool) -> _ProgramGuard:
    while reuse and _idle:
        if (guard := _idle.pop()).process.poll() is None:
            return guard
        guard.release(abandoned=True)
    return _ProgramGuard(reuse)


class GuardedProcess:
    """A process tree that is killed when this object's process dies.

    `output` is a file descriptor for stdout and stderr. `grace` is the seconds from SIGTERM to
    SIGKILL; with `root_only`, SIGTERM goes to the first process alone. With `silence`, the tree is
    also killed when that many seconds pass without `beat`. With `reuse`, the guard may stay for the next
    tree, for as long as this process lives. With a template as `guard`, `env` is what to add to its own.
    """

    def __init__(
        self,
        command: list[str],
        *,
        cwd: Path,
        env: dict[str, str],
        output: int,
        grace: float,
        silence: float | None = None,
        root_only: bool = False,
        reuse: bool = False,
        input: int | None = None,
        guard: GuardClient | None = None,
    ) -> None:
        self._guard = guard or _program_guard(reuse)
        self._lifeline, theirs = socket.socketpair()
        with theirs, suppress(OSError):
            files = [theirs.fileno(), output, *([] if input is None else [input])]
            socket.send_fds(self._guard.orders, [b"."], files)
        order = {
            "command": command,
            "cwd": str(cwd),
            "env": env,
            "grace": grace,
            "silence": silence,
            "root_only": root_only,
            "last": not reuse,
        }
        with suppress(OSError):  # a guard that is gone shows in `wait`
            self._lifeline.sendall(json.dumps(order).encode() + b"\n")
        self._exit: Exit | None = None
        self._between_beats = (silence or 0) / 16
        self._next_beat = time.monotonic() + self._between_beats

    def fileno(self) -> int:
        """Readable once the whole tree is gone."""
        return self._lifeline.fileno()

    def has_ended(self, within: float = 0) -> bool:
        if self._exit is not None:
            return True
        poller = select.poll()  # a client may hold more files than select() can name
        poller.register(self, select.POLLIN)
        return bool(poller.poll(within * 1000))

    def beat(self) -> None:
        """It may be called often. The guard is woken only as often as it needs."""
        if (now := time.monotonic()) >= self._next_beat:
            self._next_beat = now + self._between_beats
            self._say(b".")

    def stop(self) -> None:
        self._say(b"s")

    def wait(self) -> Exit:
        if self._exit is None:
            line = b""
            with self._lifeline, self._lifeline.makefile("rb") as answer, suppress(OSError):
                line = answer.readline()
            if not line:
                self._guard.clear_up()
            self._exit = Exit(**json.loads(line)) if line else Exit(abandoned=True)
            self._guard.release(abandoned=self._exit.abandoned)
        return self._exit

    def kill(self) -> Exit:
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)
        return self.wait()

    def _say(self, word: bytes) -> None:
        with suppress(OSError):
            self._lifeline.send(word, socket.MSG_DONTWAIT)
