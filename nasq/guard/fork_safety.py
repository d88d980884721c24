"""Detect state that makes a process unsafe to fork. Linux only."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nasq.guard.tree import descendants

_GPU_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
_HARMLESS_THREADS = {"jemalloc_bg_thd"}
_SETTLE_SECONDS = 0.2


def open_files() -> dict[int, str]:
    """Map each open file descriptor to its path, or to a description such as `socket:[123]`."""
    files = {}
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError):  # the descriptor that listed the folder is closed by now
            files[int(link.name)] = os.readlink(link)
    return files


class OpenResources(NamedTuple):
    """A snapshot of this process's open files, writable shared memory and working folder."""

    files: set[str]
    shared_memory: set[str]
    folder: Path

    @classmethod
    def now(cls) -> OpenResources:
        maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        return cls(set(open_files().values()), {line for line in maps if " rw-s " in line}, Path.cwd())


def hazard_among(files: list[str]) -> str | None:
    """Check whether a forked process can safely inherit these open files, given by path or description.

    Return None if it can. Otherwise return a phrase that names the GPU device or connection that is open.
    """
    for file in files:
        if file.startswith(_GPU_DEVICES):
            return f"opens a GPU ({file})"
    for file in files:
        if not file.startswith("/"):
            return f"leaves a connection open ({file}), which trials would share"
    return None


def hazard(before: OpenResources) -> str | None:
    """Describe what has made this process unsafe to fork since the snapshot `before`, or return None.

    The result is a phrase to follow "importing MODULE", such as "leaves a process running".
    """
    now = OpenResources.now()
    cause = hazard_among(sorted(now.files - before.files))
    if cause:
        return cause
    if now.shared_memory - before.shared_memory:
        return "leaves shared memory, such as a lock of multiprocessing, which trials would share"
    if now.folder != before.folder:
        return "changes the working folder"
    if descendants():
        return "leaves a process running"
    # Fork once before counting threads: fork-safe libraries, such as OpenBLAS, stop theirs at a fork.
    child = os.fork()
    if not child:
        os._exit(0)
    os.waitpid(child, 0)
    deadline = time.monotonic() + _SETTLE_SECONDS  # a joined thread stays listed for a moment
    threads = _other_threads()
    while threads and time.monotonic() < deadline:
        time.sleep(0.005)
        threads = _other_threads()
    if threads:
        return f"leaves threads running ({', '.join(sorted(threads))}), as any TensorFlow operation does"
    return None


def _other_threads() -> set[str]:
    """Return the names of this process's threads, except the main one and those known to be harmless."""
    names = set()
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if int(thread.name) != os.getpid():
                names.add((thread / "comm").read_text(errors="replace").strip())
    return names - _HARMLESS_THREADS
