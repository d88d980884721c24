"""Claim the folder `JOB/TRIAL/attempt-N` for one attempt.

When Redis comes back from an older copy, trial ids and attempt numbers are given out again, so the folder may
exist and belong to another architecture. An empty file in each folder, its marker, therefore has the
attempt's stamp as its name. Each of the attempt's ranks holds a shared lock on the marker while it runs.
"""

import errno
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from nasq._util.files import try_remove_tree
from nasq._util.locks import FileLock
from nasq.artifacts.layout import Stamp

_POLL_SECONDS = 0.1


def stamp_of(folder: Path) -> Stamp | None:
    """Return the stamp of the attempt that a folder belongs to. None if it is missing or has no marker."""
    with suppress(FileNotFoundError, NotADirectoryError):
        for path in folder.iterdir():
            stamp = Stamp.named(path.name)
            if stamp:
                return stamp
    return None


def trial_lock(folder: Path) -> FileLock:
    """Return the lock under which the ranks and attempts of a trial decide about its folders."""
    return FileLock(folder.with_name("claim.lock"))


def claim(folder: Path, stamp: Stamp, *, patience: float, confirm: Callable[[], None]) -> FileLock:
    """Make `folder` belong to the attempt with `stamp`, and return the lock that shows that it is in use.

    If the folder belongs to another attempt, wait up to `patience` seconds for that attempt to end, since it
    may write to the folder's path until then. Then delete its files. `confirm` is called before that and
    during the wait, and must raise unless the caller still holds its lease.
    """
    deadline = time.monotonic() + patience
    while True:
        lock = _create(folder, stamp)
        if lock:
            return lock
        if stamp_of(folder) == stamp:  # another rank has created it
            lock = FileLock(folder / str(stamp))
            lock.acquire(shared=True)
            return lock
        confirm()
        if not _evict(folder, stamp, is_overdue=time.monotonic() > deadline):
            time.sleep(_POLL_SECONDS)


def _create(folder: Path, stamp: Stamp) -> FileLock | None:
    """Create the folder and its locked marker in one atomic step. Return None if the folder is taken."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft = _unused_name(folder)
    draft.mkdir()
    lock = FileLock(draft / str(stamp))
    try:
        lock.acquire(shared=True)
        draft.rename(folder)
    except OSError as error:
        lock.release()
        try_remove_tree(draft)
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return None
        raise
    return lock


def _evict(folder: Path, stamp: Stamp, *, is_overdue: bool) -> bool:
    """Delete another attempt's folder, unless it is in use and not overdue. Return whether it is gone."""
    turn = trial_lock(folder)  # or one rank could delete the folder that another made
    if not turn.acquire(wait=False):
        return False
    try:
        owner = stamp_of(folder)
        if owner == stamp:
            return True
        if owner and not is_overdue and not FileLock(folder / str(owner)).is_free():
            return False
        if not owner and (not folder.exists() or stamp_of(folder)):  # another rank is replacing it
            return True
        evicted = _unused_name(folder)
        folder.rename(evicted)
    finally:
        turn.release()
    try_remove_tree(evicted)
    return True


def _unused_name(folder: Path) -> Path:
    return folder.with_name(f"draft-{secrets.token_hex(4)}")
