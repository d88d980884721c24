"""File locks. The kernel releases a lock when its holder dies, so a held lock shows that it is alive."""

import fcntl
import os
from pathlib import Path
from typing import Self


class FileLock:
    """An advisory lock (`flock`) on a file, which is created if needed. `with` takes it exclusively."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._fd: int | None = None

    def acquire(self, *, shared: bool = False, wait: bool = True) -> bool:
        """Take the lock and return True. With `wait=False`, return False at once if someone else holds it."""
        operation = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        if not wait:
            operation |= fcntl.LOCK_NB
        fd = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(fd, operation)
        except BaseException as error:
            os.close(fd)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._fd = fd
        return True

    def release(self) -> None:
        if self._fd is not None:
            fcntl.flock(self._fd, fcntl.LOCK_UN)  # after only a close, a forked child would keep the lock
            os.close(self._fd)
            self._fd = None

    def is_free(self) -> bool:
        """Return whether nobody holds the lock. Do not call this on an object that holds it."""
        free = self.acquire(wait=False)
        self.release()
        return free

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()
