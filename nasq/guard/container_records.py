"""Remove the containers of Docker or Podman whose keepers (`nasq.guard.container`) were killed.

Each container has a record: a file of its name, which its keeper locks. The reaper removes every container
whose record is unlocked. It leaves its worker's process tree, so that it outlives a kill of that whole tree.

Run it as `python -m nasq.guard.container_records CLIENT FOLDER`, with a pipe from the worker as standard
input.
"""

from __future__ import annotations

import fcntl
import os
import select
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nasq.guard.tree import REAPER_NAME, set_process_name

_REMOVAL_SECONDS = 60
_CREATION_SECONDS = 10
"""For so long, a daemon may still create a container for a client that was killed."""
_PAUSE_SECONDS = 0.25
_PAUSE_AFTER_FAILURE_SECONDS = 2
_LINGER_SECONDS = 15


@contextmanager
def recorded(record: Path, client: str) -> Iterator[Callable[[], object]]:
    """Hold a container's record, and afterwards remove the container.

    Call the yielded function once the runtime has answered the request to create it.
    """
    record.parent.mkdir(parents=True, exist_ok=True)
    draft = record.with_name(f"draft-{record.name}")
    with draft.open("wb", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        draft.rename(record)  # so that the reaper never finds it unlocked
        try:
            yield lambda: file.write(b"answered")
        finally:
            _remove_locked(record, client)


def remove(record: Path, client: str, *, wait: bool) -> bool:
    """Remove a container once its keeper has ended. Return False if that must be tried again."""
    with suppress(FileNotFoundError, BlockingIOError), record.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        return _remove_locked(record, client)
    return True


def _remove_locked(record: Path, client: str) -> bool:
    status = record.stat()
    command = [client, "rm", "--force", "--volumes", record.name]
    try:
        done = subprocess.run(command, input=b"", capture_output=True, timeout=_REMOVAL_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    if done.returncode and b"no such container" not in done.stderr.lower():
        return False
    if not status.st_size and time.time() - status.st_mtime < _CREATION_SECONDS:
        return False
    record.unlink()
    return True


def start_reaper(client: str, folder: Path) -> int:
    """Start a reaper. It ends soon after the returned descriptor is closed, as when this process dies."""
    reader, writer = os.pipe()
    command = [sys.executable, "-P", "-m", __name__, client, str(folder)]
    subprocess.run(command, stdin=reader, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd="/")
    os.close(reader)
    return writer


def _reap(client: str, folder: Path) -> None:
    end_at = None
    while True:
        removed = [remove(record, client, wait=False) for record in folder.glob("nasq-*")]
        if end_at and (not removed or time.monotonic() > end_at):
            return
        pause = _PAUSE_SECONDS if all(removed) else _PAUSE_AFTER_FAILURE_SECONDS
        if end_at:
            time.sleep(pause)
        elif select.select([sys.stdin], [], [], pause)[0]:
            end_at = time.monotonic() + _LINGER_SECONDS


if __name__ == "__main__":
    set_process_name(REAPER_NAME)
    os.setsid()
    if not os.fork():
        _reap(sys.argv[1], Path(sys.argv[2]))
