"""Track, signal and kill the descendants of this process, which is their guard."""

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

REAPER_NAME = "nasq-reaper"
"""The one process that a guard leaves alive, since it removes the containers of the tree that is killed."""

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_PR_CAPBSET_DROP = 24
_PR_SET_CHILD_SUBREAPER = 36
_CAP_DAC_OVERRIDE = 1
_CAPABILITY_VERSION = 0x20080522
_PF_EXITING = 4
_linux_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _prctl(option: int, value: int | bytes) -> None:
    if _linux_prctl:
        _linux_prctl(option, value, 0, 0, 0)


def adopt_orphans() -> None:
    """Become the parent of orphaned descendants, even those that started their own session. Linux only."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def become_root(request: dict[str, Any]) -> None:
    """Make this process the leader of a new process group, and on Linux have it killed if its parent dies."""
    os.setpgid(0, 0)
    if request["respects_permissions"]:
        respect_permissions()
    die_with_parent()


def respect_permissions() -> None:
    """Take from root, for this process and its descendants, the right to write to read-only files."""
    if os.geteuid() != 0 or sys.platform != "linux":
        return
    _prctl(_PR_CAPBSET_DROP, _CAP_DAC_OVERRIDE)  # or the next program would have it again
    libc = ctypes.CDLL(None)
    header, sets = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0), (ctypes.c_uint32 * 6)()
    if libc.capget(header, sets) == 0:
        for index in range(3):  # effective, permitted and inheritable
            sets[index] &= ~(1 << _CAP_DAC_OVERRIDE)
        libc.capset(header, sets)


def die_with_parent() -> None:
    """Have this process killed if its parent dies. Linux only."""
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def set_process_name(name: str) -> None:
    """Set the name that `top` and `ps -e` show for this process. Linux only."""
    _prctl(_PR_SET_NAME, name.encode())


def descendants() -> list[int]:
    """Return the ids of all of this process's descendants, except a reaper and its own."""
    return _descendants()[0]


def _descendants() -> tuple[list[int], bool]:
    """Return the `descendants`, and whether a reaper was left out."""
    if sys.platform != "linux":
        import psutil  # fork servers are Linux-only, so this is nasq's own interpreter

        return [process.pid for process in psutil.Process().children(recursive=True)], False
    children: dict[int, list[int]] = {}
    with_reaper = set()
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            start, _, fields = (folder / "stat").read_bytes().rpartition(b")")
            parent = int(fields.split()[1])
            if start.endswith(REAPER_NAME.encode()):
                with_reaper.add(parent)
            else:
                children.setdefault(parent, []).append(int(folder.name))
    found = children.pop(os.getpid(), [])
    for pid in found:
        found += children.pop(pid, [])
    return found, os.getpid() in with_reaper


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


class Tree:
    """All descendants of this guard. `root` is the id of the child that it started."""

    def __init__(self, root: int) -> None:
        self.root = root
        self.status: int | None = None
        self.ended_at: float | None = None
        self.stopped = False
        """Whether the root was still running when it was told to stop."""

    def reap(self) -> bool:
        """Reap the processes that have exited, and return whether any process is still alive."""
        try:
            while True:
                pid, wait_status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    return True
                if pid == self.root:
                    if os.WIFSIGNALED(wait_status):
                        self.status = -os.WTERMSIG(wait_status)
                    else:
                        self.status = os.WEXITSTATUS(wait_status)
                    self.ended_at = time.monotonic()
        except ChildProcessError:
            return False

    def root_is_exiting(self) -> bool:
        """Return whether the tree's root process has begun to exit, even if it cannot be reaped yet.

        In a distributed trial, the other ranks see its sockets close before it can be reaped.
        """
        with contextlib.suppress(OSError):
            flags = Path(f"/proc/{self.root}/stat").read_bytes().rpartition(b")")[2].split()[6]
            return bool(int(flags) & _PF_EXITING)
        return False

    def signal_all(self, number: int) -> None:
        for pid in descendants():
            _signal(pid, number)

    def kill(self) -> None:
        """Send SIGKILL until every process of the tree has been reaped."""
        _signal(-self.root, signal.SIGKILL)
        while self.reap():
            found, has_reaper = _descendants()
            if has_reaper and not found:
                return
            for pid in found:
                _signal(pid, signal.SIGKILL)
            time.sleep(0.005)


def watch(tree: Tree, request: dict[str, Any], channel: socket.socket, signals: socket.socket) -> bool:
    """Watch a process tree until it ends or must be killed. The caller then kills any remaining processes.

    `channel` is the socket to the process that requested the tree, which sends heartbeats and may ask for a
    stop. A stop sends SIGTERM, and then waits for at most the grace period.

    Return True if the tree was abandoned: the requester closed `channel` or stopped its heartbeats, or this
    process got a signal. Return False if the tree ended by itself or the requester asked it to stop.
    """
    heartbeat_timeout = request["heartbeat_timeout"] or math.inf
    last_heartbeat, kill_at, abandoned = time.monotonic(), math.inf, False
    # After a stop, the root's children get the grace period too, since a root that is a shell dies at once.
    while tree.reap() and (tree.status is None or kill_at < math.inf):
        wait = min(last_heartbeat + heartbeat_timeout, kill_at) - time.monotonic()
        readable = select.select([channel, signals], [], [], min(max(wait, 0), 60))[0]
        now, stop = time.monotonic(), False
        if channel in readable:
            try:
                received = channel.recv(65536)
            except OSError:
                received = b""
            if not received:
                return True
            last_heartbeat, stop = now, b"s" in received
        if signals in readable and set(signals.recv(4096)) - {signal.SIGCHLD}:
            abandoned = stop = True
        if stop and kill_at == math.inf:
            kill_at = now + request["grace"]
            tree.stopped = tree.status is None and not tree.root_is_exiting()
            if request["root_only"]:
                _signal(tree.root, signal.SIGTERM)
            else:
                tree.signal_all(signal.SIGTERM)
        if now >= last_heartbeat + heartbeat_timeout:
            return True
        if now >= kill_at:
            break
    return abandoned
