"""The main loop of a guard, which runs one process tree at a time.

The process that asks for the trees, such as a worker, is called the owner.

For each tree, the owner passes file descriptors over the control socket: a new socket (the channel), the
tree's output, and optionally its input. On the channel the owner sends the request as one line of JSON, then
`.` as a heartbeat and `s` to stop the tree. The guard answers with one line of JSON once the whole tree has
ended. If the channel closes or the heartbeats end, the guard kills the tree at once and exits.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` converts to enums, which is slow after a fork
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

_HANDLED_SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


class Guard:
    """The server in a guard, which runs process trees and kills them if their owner dies.

    `owner` is the socket to that process. Creating this object takes over the process's signal handlers and
    standard streams.
    """

    def __init__(self, owner: socket.socket) -> None:
        adopt_orphans()
        self._signals, wakeup = socket.socketpair()
        wakeup.setblocking(False)
        signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
        self._handlers = {number: _signal.signal(number, lambda *_: None) for number in _HANDLED_SIGNALS}
        self._owner = owner
        self._sockets = [owner, self._signals, wakeup]
        self._devnull = os.open(os.devnull, os.O_RDWR)
        self._redirect_streams(self._devnull, self._devnull)

    def serve(self, start: Callable[[dict[str, Any]], int], idle: float | None = None) -> None:
        """Run the process trees that the owner requests, one after another.

        `start` starts a request's first process and returns its id. This method returns after a request that
        is marked as the last, when the owner disconnects or its heartbeats end, on a signal to stop, or
        after `idle` seconds without a request.
        """
        while files := self._receive_descriptors(idle):
            self._redirect_streams(*files[1:])
            for file in files[1:]:
                os.close(file)
            with socket.socket(fileno=files[0]) as channel:
                self._sockets.append(channel)
                request = _read_request(channel)
                if request:
                    result = self._run(start, request, channel)
                else:
                    result = {"abandoned": True}
                self._sockets.pop()
                self._redirect_streams(self._devnull, self._devnull)
                with contextlib.suppress(OSError):
                    channel.sendall(json.dumps(result).encode() + b"\n")
            if result.get("abandoned") or request["last"]:
                return

    def fork(self) -> int:
        """Fork like `os.fork`, but close this server's descriptors and undo its signal setup in the child."""
        # Block signals, or an immediate SIGTERM would run the guard's handler in the child and be lost.
        blocked = _signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED_SIGNALS)
        try:
            child = os.fork()
            if not child:
                signal.set_wakeup_fd(-1)
                for number, handler in self._handlers.items():
                    _signal.signal(number, handler or _signal.SIG_DFL)
                for each in self._sockets:
                    each.close()
                os.close(self._devnull)
        finally:
            _signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        return child

    def _receive_descriptors(self, idle: float | None) -> list[int]:
        """Wait for the owner to send the file descriptors for its next command, and return them.

        They are a socket for the request, the command's output and optionally its input. Return an empty list
        if this process should exit instead.
        """
        started = time.monotonic()
        while True:
            wait = None
            if idle is not None:
                wait = max(started + idle - time.monotonic(), 0)
            readable = select.select([self._owner, self._signals], [], [], wait)[0]
            if not readable:
                return []
            if self._signals not in readable:
                files = array("i")
                for *_, data in self._owner.recvmsg(1, socket.CMSG_LEN(3 * files.itemsize))[1]:
                    files.frombytes(data)
                return list(files)
            if set(self._signals.recv(4096)) - {signal.SIGCHLD}:
                return []

    def _run(
        self, start: Callable[[dict[str, Any]], int], request: dict[str, Any], channel: socket.socket
    ) -> dict[str, Any]:
        """Run the requested command until all of its processes have ended, and return how it ended.

        The result holds the fields of a `nasq.guard.process.Exit`.
        """
        try:
            tree = Tree(start(request))
        except (OSError, ValueError) as error:
            return {"not_started": getattr(error, "strerror", None) or str(error)}
        try:
            abandoned = watch(tree, request, channel, self._signals)
        finally:
            tree.kill()
        return {"status": tree.status, "abandoned": abandoned, "at": tree.ended_at, "stopped": tree.stopped}

    def _redirect_streams(self, output: int, input: int | None = None) -> None:
        """Redirect this process's stdout and stderr, and optionally stdin, so that children inherit them."""
        for stream, file in enumerate([input, output, output]):
            if file is not None:
                os.dup2(file, stream)


def _read_request(channel: socket.socket) -> dict[str, Any]:
    """Read one line of JSON from the socket. Return an empty dict if the socket closes first."""
    line = b""
    while not line.endswith(b"\n"):  # peek, so that the bytes after the line are left for `watch`
        peeked = channel.recv(65536, socket.MSG_PEEK)
        if not peeked:
            return {}
        text, newline, _ = peeked.partition(b"\n")
        line += channel.recv(len(text) + len(newline))
    return dict(json.loads(line))
