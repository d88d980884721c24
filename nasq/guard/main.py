"""The guard: the parent of one process tree at a time, in a session of its own.

It is run by its path, with the number of a socket. For each tree, its owner passes two files through
that: another socket, the lifeline, and the tree's output. On the lifeline the owner sends one line of JSON,
then `.` as a sign of life and `s` to stop the tree. The guard answers with one line of JSON once
the whole tree is gone. When the lifeline closes or falls silent, it kills the tree at once, and exits.
"""

import contextlib
import ctypes
import json
import math
import os
import select
import signal
import socket
import subprocess
import sys
import time
from typing import Any

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_prctl_of_linux = ctypes.CDLL(None).prctl if sys.platform == "linux" else None


def _prctl(option: int, value: int) -> None:
    if _prctl_of_linux:
        _prctl_of_linux(option, value, 0, 0, 0)


def _signal(pid: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


class Tree:
    def __init__(self, order: dict[str, Any]) -> None:
        # Orphans, even those that started a session of their own, become the guard's children.
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        self.ended_at: float | None = None
        self.root = subprocess.Popen(
            order["command"],
            cwd=order["cwd"],
            env=order["env"],
            process_group=0,
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )

    def reap(self) -> bool:
        """Collect the dead, and say whether anything still lives."""
        try:
            while (dead := os.waitpid(-1, os.WNOHANG))[0]:
                if dead[0] == self.root.pid:
                    self.root.returncode = os.waitstatus_to_exitcode(dead[1])
                    self.ended_at = time.monotonic()
        except ChildProcessError:
            return False
        return True

    def signal_all(self, number: int) -> None:
        import psutil  # slow to import, and most trees end by themselves

        for process in psutil.Process().children(recursive=True):
            _signal(process.pid, number)

    def kill(self) -> None:
        _signal(-self.root.pid, signal.SIGKILL)
        while self.reap():
            self.signal_all(signal.SIGKILL)
            time.sleep(0.005)


def watch(tree: Tree, order: dict[str, Any], lifeline: socket.socket, signals: socket.socket) -> bool:
    """Return when the tree should be killed. True if that is neither its own doing nor its owner's."""
    silence = order["silence"] or math.inf
    heard, kill_at, abandoned = time.monotonic(), math.inf, False
    # After a stop, the root's children get the grace period too: a shell dies at once.
    while tree.reap() and (tree.root.returncode is None or kill_at < math.inf):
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
            if order["root_only"]:
                _signal(tree.root.pid, signal.SIGTERM)
            else:
                tree.signal_all(signal.SIGTERM)
        if now >= heard + silence:
            return True
        if now >= kill_at:
            break
    return abandoned


def serve(lifeline: socket.socket, signals: socket.socket) -> dict[str, Any]:
    line = b""
    while not line.endswith(b"\n"):  # peeks, so as to leave what follows the line to `watch`
        if not (ahead := lifeline.recv(65536, socket.MSG_PEEK)):
            return {"abandoned": True}
        line += lifeline.recv(ahead.find(b"\n") + 1 or len(ahead))
    order = json.loads(line)
    try:
        tree = Tree(order)
    except (OSError, ValueError) as error:
        return {"not_started": getattr(error, "strerror", None) or str(error)}
    try:
        abandoned = watch(tree, order, lifeline, signals)
    finally:
        tree.kill()
    return {"status": tree.root.returncode, "abandoned": abandoned, "at": tree.ended_at}


def _write_to(file: int) -> None:
    for stream in (1, 2):
        os.dup2(file, stream)
    os.close(file)


def main(owner: socket.socket) -> None:
    signals, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    while True:
        if signals in select.select([owner, signals], [], [])[0]:
            if set(signals.recv(4096)) - {signal.SIGCHLD}:
                return
            continue
        if not (files := socket.recv_fds(owner, 1, 2)[1]):
            return
        _write_to(files[1])
        with socket.socket(fileno=files[0]) as lifeline:
            answer = serve(lifeline, signals)
            _write_to(os.open(os.devnull, os.O_WRONLY))
            with contextlib.suppress(OSError):
                lifeline.sendall(json.dumps(answer).encode() + b"\n")
        if answer.get("abandoned"):
            return


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])))
