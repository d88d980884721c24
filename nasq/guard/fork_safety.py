"""What makes a process unsafe to fork. Linux only."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nasq.guard.tree import descendants

_GPUS = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")
_HARMLESS_THREADS = {"jemalloc_bg_thd"}
_SETTLE_SECONDS = 0.2


def open_files() -> dict[int, str]:
    """By descriptor, a path or a kind such as `socket:[123]`."""
    files = {}
    for link in list(Path("/proc/self/fd").iterdir()):
        with suppress(OSError):  # the listing's own
            files[int(link.name)] = os.readlink(link)
    return files


class OpenResources(NamedTuple):
    files: set[str]
    shared_memory: set[str]
    folder: Path

    @classmethod
    def now(cls) -> OpenResources:
        maps = Path("/proc/self/maps").read_text(errors="replace").splitlines()
        return cls(set(open_files().values()), {line for line in maps if " rw-s " in line}, Path.cwd())


def hazard_among(files: list[str]) -> str | None:
    for file in files:
        if file.startswith(_GPUS):
            return f"opens a GPU ({file})"
    for file in files:
        if not file.startswith("/"):
            return f"leaves a connection open ({file}), which trials would share"
    return None


def hazard(before: OpenResources) -> str | None:
    """What the process has done since, as the end of a sentence."""
    now = OpenResources.now()
    if cause := hazard_among(sorted(now.files - before.files)):
        return cause
    if now.shared_memory - before.shared_memory:
        return "leaves shared memory, such as a lock of multiprocessing, which trials would share"
    if now.folder != before.folder:
        return "changes the working folder"
    if descendants():
        return "leaves a process running"
    # Libraries that are made for forks, such as OpenBLAS, end their threads at one.
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    deadline = time.monotonic() + _SETTLE_SECONDS  # a joined thread stays listed for a moment
    while (threads := _other_threads()) and time.monotonic() < deadline:
        time.sleep(0.005)
    if threads:
        return f"leaves threads running ({', '.join(sorted(threads))}), as any TensorFlow operation does"
    return None


def _other_threads() -> set[str]:
    names = set()
    for thread in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if int(thread.name) != os.getpid():
                names.add((thread / "comm").read_text(errors="replace").strip())
    return names - _HARMLESS_THREADS
