"""A guard's life: it is the parent of one process tree at a time.

For each tree, its owner passes files through a socket: another socket, the lifeline; the tree's output; and
perhaps its input. On the lifeline the owner sends one line of JSON, then `.` as a sign of life and `s` to
stop the tree. The guard answers with one line of JSON once the whole tree is gone. When the lifeline closes
or falls silent, it kills the tree at once, and exits.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import socket
import time
from array import array
from collections.abc import Callable
from typing import Any

from nasq.guard.tree import Tree, adopt_orphans, watch

_HEEDED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Guard:
    def __init__(self, owner: socket.socket) -> None:
        adopt_orphans()
        self._signals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
        self._handlers = {number: signal.signal(number, lambda *_: None) for number in _HEEDED}
        self._owner = owner
        self._sockets = [owner, self._signals, wakeup]
        self._nothing = os.open(os.devnull, os.O_RDWR)
        self._use(self._nothing, self._nothing)

    def serve(self, start: Callable[[dict[str, Any]], int], idle: float | None = None) -> None:
        """`start` returns the id of a tree's first process. This returns after `idle` seconds with none."""
        while files := self._next_files(idle):
            self._use(*files[1:])
            for file in files[1:]:
                os.close(file)
            with socket.socket(fileno=files[0]) as lifeline:
                self._sockets.append(lifeline)
                order = _read_order(lifeline)
                answer = self._run(start, order, lifeline) if order else {"abandoned": True}
                self._sockets.pop()
                self._use(self._nothing, self._nothing)
                with contextlib.suppress(OSError):
                    lifeline.sendall(json.dumps(answer).encode() + b"\n")
            if answer.get("abandoned") or order["last"]:
                return

    def fork(self) -> int:
        """As `os.fork`, but the child has none of the guard's files and signal handlers."""
        # Otherwise a stop that comes at once would run the guard's handler in the child, and be lost.
        blocked = signal.pthread_sigmask(signal.SIG_BLOCK, _HEEDED)
        try:
            if not (child := os.fork()):
                signal.set_wakeup_fd(-1)
                for number, handler in self._handlers.items():
                    signal.signal(number, handler or signal.SIG_DFL)
                for each in self._sockets:
                    each.close()
                os.close(self._nothing)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        return child

    def _next_files(self, idle: float | None) -> list[int]:
        deadline = idle and time.monotonic() + idle
        while True:
            wait = deadline and max(deadline - time.monotonic(), 0)
            if not (readable := select.select([self._owner, self._signals], [], [], wait)[0]):
                return []
            if self._signals not in readable:
                files = array("i")
                for *_, data in self._owner.recvmsg(1, socket.CMSG_LEN(3 * files.itemsize))[1]:
                    files.frombytes(data)
                return list(files)
            if set(self._signals.recv(4096)) - {signal.SIGCHLD}:
                return []

    def _run(
        self, start: Callable[[dict[str, Any]], int], order: dict[str, Any], lifeline: socket.socket
    ) -> dict[str, Any]:
        try:
            tree = Tree(start(order))
        except (OSError, ValueError) as error:
            return {"not_started": getattr(error, "strerror", None) or str(error)}
        try:
            abandoned = watch(tree, order, lifeline, self._signals)
        finally:
            tree.kill()
        return {"status": tree.status, "abandoned": abandoned, "at": tree.ended_at, "stopped": tree.stopped}

    def _use(self, output: int, input: int | None = None) -> None:
        for stream, file in enumerate([input, output, output]):
            if file is not None:
                os.dup2(file, stream)


def _read_order(lifeline: socket.socket) -> dict[str, Any]:
    line = b""
    while not line.endswith(b"\n"):  # peeks, so as to leave what follows the line to `watch`
        if not (ahead := lifeline.recv(65536, socket.MSG_PEEK)):
            return {}
        line += lifeline.recv(ahead.find(b"\n") + 1 or len(ahead))
    return dict(json.loads(line))
