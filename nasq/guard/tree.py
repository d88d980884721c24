"""One process tree under a guard, and the decision to end it."""

from __future__ import annotations

import contextlib
import ctypes
import math
import os
import select
import signal
import socket
import sys
import time
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_PF_EXITING = 4
_prctl_of_linux = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _prctl(option: int, value: int | bytes) -> None:
    if _prctl_of_linux:
        _prctl_of_linux(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Also those that started a session of their own."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def become_root() -> None:
    """Called in a tree's first process."""
    os.setpgid(0, 0)
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def show_as(name: str) -> None:
    """In `top` and `ps -e`."""
    _prctl(_PR_SET_NAME, name.encode())


def descendants() -> list[int]:
    if sys.platform != "linux":
        import psutil  # no template runs there, so this is nasq's own interpreter

        return [process.pid for process in psutil.Process().children(recursive=True)]
    children: dict[int, list[int]] = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            parent = int((folder / "stat").read_bytes().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(folder.name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


class Tree:
    def __init__(self, root: int) -> None:
        self.root = root
        self.status: int | None = None
        self.ended_at: float | None = None
        self.stopped = False
        """Whether the root was still running when it was told to stop."""

    def reap(self) -> bool:
        """Collect the dead, and say whether anything still lives."""
        try:
            while (dead := os.waitpid(-1, os.WNOHANG))[0]:
                if dead[0] == self.root:
                    how = dead[1]
                    self.status = -os.WTERMSIG(how) if os.WIFSIGNALED(how) else os.WEXITSTATUS(how)
                    self.ended_at = time.monotonic()
        except ChildProcessError:
            return False
        return True

    def root_is_exiting(self) -> bool:
        """Its peers see its sockets close before it can be reaped."""
        with contextlib.suppress(OSError):
            flags = Path(f"/proc/{self.root}/stat").read_bytes().rpartition(b")")[2].split()[6]
            return bool(int(flags) & _PF_EXITING)
        return False

    def signal_all(self, number: int) -> None:
        for pid in descendants():
            _signal(pid, number)

    def kill(self) -> None:
        _signal(-self.root, signal.SIGKILL)
        while self.reap():
            self.signal_all(signal.SIGKILL)
            time.sleep(0.005)


def watch(tree: Tree, order: dict[str, Any], lifeline: socket.socket, signals: socket.socket) -> bool:
    """Return when the tree should be killed. True if that is neither its own doing nor its owner's."""
    silence = order["silence"] or math.inf
    heard, kill_at, abandoned = time.monotonic(), math.inf, False
    # After a stop, the root's children get the grace period too: a shell dies at once.
    while tree.reap() and (tree.status is None or kill_at < math.inf):
        wait = min(heard + silence, kill_at) - time.monotonic()
        readable = select.select([lifeline, signals], [], [], min(max(wait, 0), 60))[0]
        now, stop = time.monotonic(), False
        if lifeline in readable:
            try:
                said = lifeline.recv(65536)
            except OSError:
                said = b""
            if not said:
                return True
            heard, stop = now, b"s" in said
        if signals in readable and set(signals.recv(4096)) - {signal.SIGCHLD}:
            abandoned = stop = True
        if stop and kill_at == math.inf:
            kill_at = now + order["grace"]
            tree.stopped = tree.status is None and not tree.root_is_exiting()
            if order["root_only"]:
                _signal(tree.root, signal.SIGTERM)
            else:
                tree.signal_all(signal.SIGTERM)
        if now >= heard + silence:
            return True
        if now >= kill_at:
            break
    return abandoned
