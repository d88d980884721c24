"""Keep sweeps and uploads apart, with nothing but the store.

Each writes its lease, and only then lists the others. So of two that start together, at least one sees the
other. An upload waits for a sweep, and a sweep that sees an upload leaves its work to the end of that.
"""

import os
import secrets
import socket
import time
from contextlib import suppress
from typing import Literal, Self

import psutil

from nasq._util.timer import RepeatingTimer
from nasq.datasets.manifest import hash_of
from nasq.datasets.objects import DataObjects
from nasq.errors import NasqError

_LEASE_SECONDS = 120
_POLL_SECONDS = 0.2

Work = Literal["upload", "sweep"]


class Lease:
    """Shows in the store that this process is at work, for as long as the `with` block runs."""

    def __init__(self, objects: DataObjects, work: Work) -> None:
        self._leases = objects.leases
        self._host = hash_of(socket.gethostname().encode())[:16]
        self._name = f"{work}.{self._host}.{os.getpid()}.{secrets.token_hex(4)}"
        self._timer = RepeatingTimer(_LEASE_SECONDS / 8, self._renew, at_once=False)
        self._renewed_at = time.time()  # the monotonic clock stands still while a laptop sleeps
        self.now = 0.0
        """The time by the store's clock, as of the last look at the other leases."""

    def __enter__(self) -> Self:
        self._leases.write(self._name)
        self._timer.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._timer.stop()
        with suppress(NasqError, OSError):  # then it expires
            self._leases.remove([self._name])

    def is_held(self) -> bool:
        """Return whether nobody can have taken the lease for expired, or will in the next moments."""
        return time.time() - self._renewed_at < _LEASE_SECONDS / 2

    def sees(self, work: Work) -> bool:
        """Return whether any process is at that work. Expired leases are deleted."""
        leases = list(self._leases.files())
        self.now = max((each.modified for each in leases), default=self.now)
        expired = {
            each.name
            for each in leases
            if self.now - each.modified > _LEASE_SECONDS or self._is_dead(each.name)
        }
        self._leases.remove(expired)
        return any(each.name.startswith(work) and each.name not in expired for each in leases)

    def wait_for_sweeps(self) -> None:
        while self.sees("sweep"):
            time.sleep(_POLL_SECONDS)

    def _is_dead(self, name: str) -> bool:
        """Return whether a lease is that of a killed upload of this host.

        Hosts may share a name. That can only cost an upload its work, since it checks its result at the end.
        """
        return name.startswith(f"upload.{self._host}.") and not psutil.pid_exists(int(name.split(".")[2]))

    def _renew(self) -> None:
        started_at = time.time()
        with suppress(NasqError, OSError):
            self._leases.write(self._name)
            if self.is_held():  # one that has lapsed is never held again
                self._renewed_at = started_at
