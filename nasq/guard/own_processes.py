"""Find the processes that this one has started, directly or through others, with those in containers."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from nasq.guard.container_processes import container_of, processes_in

KEEPER = "nasq.guard.container"


def is_own(pid: int) -> bool:
    """Whether the given process is a descendant of this one, or runs in a descendant's container."""
    with suppress(psutil.Error):
        if any(each.pid == os.getpid() for each in psutil.Process(pid).parents()):
            return True
        name = container_around(pid)
        return name is not None and name in _containers_of(psutil.Process().children(recursive=True))
    return False


def container_around(pid: int) -> str | None:
    """Return the name of nasq's container in which a process runs, if any. Raises psutil.Error."""
    process = psutil.Process(pid)
    names = (container_of(each.pid) for each in [process, *process.parents()])
    return next(filter(None, names), None)


def open_for_writing() -> dict[Path, str]:
    """Return the files that this process's own processes have open for writing, with their modes.

    Outside Linux the mode is unknown, so files that are open for reading are included too.
    """
    descendants = psutil.Process().children(recursive=True)
    pids = {each.pid for each in descendants}
    for name in _containers_of(descendants):
        pids.update(processes_in(name))
    modes: dict[Path, str] = {}
    for pid in pids:
        with suppress(psutil.Error):
            for file in psutil.Process(pid).open_files():
                mode = getattr(file, "mode", "")
                if mode != "r":
                    modes[Path(file.path).resolve()] = mode  # a container has a mount in place of a link
    return modes


def _containers_of(processes: list[psutil.Process]) -> set[str]:
    """Return the names of the containers whose keepers are among the processes."""
    names = set()
    for process in processes:
        with suppress(psutil.Error, ValueError, IndexError):
            words = process.cmdline()
            names.add(Path(words[words.index(KEEPER) + 2]).name)
    return names
