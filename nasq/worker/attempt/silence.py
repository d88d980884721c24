"""Track how long a running trial has printed and reported nothing, and find out whether it has stalled."""

import math
import time
from collections.abc import Callable

from nasq.ledger.messages import Lease, Silence
from nasq.policies.stalls import has_stalled, shortest_stall
from nasq.spec.deadline import describe_duration


class SilenceTracker:
    """The silences of one rank of an attempt, during the `with` block in which its programs run.

    The attempt's main thread calls `note`, and its lease renewer calls `check`. `extent` returns a
    value that changes when the rank prints or reports. `timeout` is the job's `stall_timeout`.
    """

    def __init__(
        self, lease: Lease, extent: Callable[[], object], timeout: float | None, lease_seconds: float
    ) -> None:
        self._lease = lease
        self._extent = extent
        self._timeout = timeout
        self._lease_seconds = lease_seconds
        self._seen: object = None
        self._since: float | None = None
        self._watched_from = math.inf if lease.rank else -math.inf
        self.wrote_at: float | None = None
        """When the rank last printed or reported, by `time.monotonic`."""
        self.longest = 0.0
        """The rank's longest silence so far, in seconds."""
        self.warning = ""
        """Says that the trial seems to have stalled. It is empty unless that is so."""
        self.timed_out = False
        """Whether the trial has been silent for its `stall_timeout`."""

    def __enter__(self) -> None:
        self._seen, self._since = self._extent(), time.monotonic()

    def __exit__(self, *exception: object) -> None:
        self.note()
        self._since = None

    def note(self) -> None:
        """Look for new output."""
        now, extent = time.monotonic(), self._extent()
        self.longest = max(self.longest, now - (self._since or now))
        if extent != self._seen:
            self._seen, self._since, self.wrote_at = extent, now, now

    def check(self, read: Callable[[Lease], Silence], *, rank_0_has_succeeded: bool) -> None:
        """Update `warning` and `timed_out`. `read` asks the ledger about the other ranks and other trials.

        Rank 0 checks for the whole trial. The other ranks count their silence only once it has succeeded.
        """
        now = time.monotonic()
        if rank_0_has_succeeded:
            self._watched_from = min(self._watched_from, now)
        since, shortest = self._since, shortest_stall(self._lease_seconds)
        silence = 0 if since is None else now - max(since, self._watched_from)
        if silence < min(shortest, self._timeout or shortest):
            self.warning = ""
            return
        known = read(self._lease)
        if self._lease.gang:
            silence = min(silence, known.seconds)
        if self._timeout and silence >= self._timeout:
            self.timed_out = True
        if not has_stalled(silence, known.longest_of_peers, self._lease_seconds):
            self.warning = ""
        elif not self.warning:
            self.warning = (
                f"seems to have stalled: no output and no report for over {describe_duration(silence)}"
            )
