"""Find and signal the processes of a container, which are no descendants of whoever started it. Linux only.

They belong to this process's user, and have the container's name in a variable.
"""

from __future__ import annotations

import os
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

NAME_VARIABLE = "NASQ_CONTAINER"

_INIT = re.compile(rb"^NSpid:.*\t1$", re.MULTILINE)


def container_of(pid: int) -> str | None:
    """Return the name of the container that a process was started with, if any."""
    prefix = f"{NAME_VARIABLE}=".encode()
    for variable in _read(pid, "environ").split(b"\0"):
        if variable.startswith(prefix):
            return variable[len(prefix) :].decode(errors="replace")
    return None


def processes_in(name: str) -> list[int]:
    """Return the live processes of a container, also those that have cleared their variables."""
    namespaces = _pid_namespaces()
    named = {pid for pid in namespaces if container_of(pid) == name}
    inside = {namespaces[pid] for pid in named} - {namespaces.get(os.getpid())}
    return [pid for pid, namespace in namespaces.items() if pid in named or namespace in inside]


def terminate(name: str) -> bool:
    """Send SIGTERM to a container's processes and wait for them to end. Return False if none is seen.

    A container ends with its command, and a shell dies at once. So the container's init is paused meanwhile,
    which leaves the shell's children time to save.
    """
    found = processes_in(name)
    inits = [pid for pid in found if _INIT.search(_read(pid, "status"))]
    others = [pid for pid in found if pid not in inits]
    if not others:
        return False
    namespaces = _pid_namespaces()
    inside = {namespaces.get(pid) for pid in inits}
    _signal_each(inits, signal.SIGSTOP)
    _signal_each(others, signal.SIGTERM)
    while others:
        time.sleep(0.05)
        others = [pid for pid in others if _is_alive(pid)]
        if not others:  # they may have started more
            others = [pid for pid, each in _pid_namespaces().items() if each in inside and pid not in inits]
    _signal_each(inits, signal.SIGCONT)
    return True


def _pid_namespaces() -> dict[int, str]:
    """Return the namespace of each live process that this user may inspect."""
    namespaces = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            namespace = os.readlink(folder / "ns" / "pid")  # noqa: PTH115, which needs Python 3.9
            if _is_alive(int(folder.name)):
                namespaces[int(folder.name)] = namespace
    return namespaces


def _is_alive(pid: int) -> bool:
    state = _read(pid, "stat").rpartition(b")")[2].split()[:1]
    return state not in ([], [b"Z"])


def _read(pid: int, file: str) -> bytes:
    with suppress(OSError):
        return Path(f"/proc/{pid}/{file}").read_bytes()
    return b""


def _signal_each(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
