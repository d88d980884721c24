"""Track how long a running trial has printed and reported nothing, and find out whether it has stalled."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain, islice

from nasq._util.files import has_files
from nasq._util.text import describe_duration
from nasq.artifacts.layout import AttemptFiles
from nasq.model.lease import Lease
from nasq.model.progress import Outcome, Silence
from nasq.policies import stalls
from nasq.worker.attempt.capture.capture import Capture
from nasq.worker.attempt.observers.base import Observer
from nasq.worker.attempt.outcome import outcomes

_MOST_WATCHED_FILES = 2000


class SilenceTracker(Observer):
    """The silences of one rank of an attempt, during the `with` block in which its programs run.

    The attempt's main thread calls `note`, and its lease renewer calls `check`. `files` returns the rank's
    folders. `timeout` is the job's `stall_timeout`.
    """

    def __init__(
        self,
        lease: Lease,
        capture: Capture,
        files: Callable[[], AttemptFiles],
        timeout: float | None,
        lease_seconds: float,
    ) -> None:
        self._lease = lease
        self._capture = capture
        self._files = files
        self._timeout = timeout
        self._lease_seconds = lease_seconds
        self._seen: object = None
        self._since: float | None = None
        self._started = time.monotonic()
        self._watched_from = math.inf if lease.rank else -math.inf
        self._longest_ended = 0.0
        self._has_steps = False
        self._seen_files: int | None = None
        self._has_checkpoints = False
        self._looked_at = self._worked_at = -math.inf
        self.wrote_at: float | None = None
        """When the rank last printed or reported, by `time.monotonic`."""
        self.longest = 0.0
        """The rank's longest silence so far, in seconds."""
        self.warning = ""
        """Says that the trial seems to have stalled. It is empty unless that is so."""
        self.outcome: Outcome | None = None
        """How the attempt must end, once it has been silent for too long."""

    def __enter__(self) -> None:
        self._seen, self._since = self._capture.extent(), time.monotonic()

    def __exit__(self, *exception: object) -> None:
        self.note()
        self._since = None

    def on_tick(self) -> Outcome | None:
        self.note()
        return self.outcome

    def note(self, *, is_waiting: bool = False) -> None:
        """Look for new output, and in a long silence for new files. With `is_waiting`, nasq is the delay."""
        now, extent = time.monotonic(), self._capture.extent()
        silence = now - (self._since or now)
        self.longest = max(self.longest, silence)
        if is_waiting:
            self._worked_at = now
        if extent != self._seen:
            self._seen, self._since, self.wrote_at = extent, now, now
            self._longest_ended, self._seen_files = self.longest, None
            reports = self._capture.metrics.reports
            self._has_steps = reports.step is not None and len(reports.curve(reports.metric.name)) > 1
        elif min(silence, now - self._looked_at) > stalls.shortest_stall(self._lease_seconds) / 4:
            self._look_at_files()

    def check(self, read: Callable[[Lease], Silence], *, rank_0_has_succeeded: bool) -> None:
        """Update `warning` and `outcome`. `read` asks the ledger about the other ranks and other trials.

        Rank 0 checks for the whole trial. The other ranks count their silence only once it has succeeded.
        """
        now = time.monotonic()
        if rank_0_has_succeeded:
            self._watched_from = min(self._watched_from, now)
        since, shortest = self._since, stalls.shortest_stall(self._lease_seconds)
        silence = 0.0
        if since is not None:
            silence = now - max(since, self._watched_from)
        if silence < min(shortest, self._timeout or shortest):
            self.warning = ""
            return
        known = read(self._lease)
        if self._lease.gang:
            silence = min(silence, known.seconds)
        unsaved = 0.0
        if not self._has_checkpoints:
            unsaved = now - silence - self._started
        baseline = stalls.Baseline(
            longest_of_peers=known.longest_of_peers,
            longest_of_search=known.longest_of_search,
            own_longest=self._longest_ended,
            has_steps=self._has_steps,
            unsaved=unsaved,
            stalls=known.stalls,
        )
        self.outcome = self.outcome or self._outcome(silence, baseline)
        if not stalls.has_stalled(silence, baseline.usual, self._lease_seconds):
            self.warning = ""
        elif not self.warning:
            self.warning = (
                f"seems to have stalled: no output and no report for over {describe_duration(silence)}"
            )

    def _outcome(self, silence: float, baseline: stalls.Baseline) -> Outcome | None:
        if self._timeout:
            if silence >= self._timeout:
                return outcomes.stalled(self._timeout)
            return None
        silence = min(silence, time.monotonic() - self._worked_at)
        if silence < stalls.restarted_after(baseline, self._lease_seconds):
            return None
        if stalls.is_hopeless(silence, baseline.stalls, self._lease_seconds):
            return outcomes.stalled_for_good(silence, baseline.stalls + 1)
        return outcomes.seems_to_hang(silence)

    def _look_at_files(self) -> None:
        """Note whether the rank's folders have changed. Their times may be by another machine's clock."""
        files, found = self._files(), set()
        paths = (islice(each.rglob("*"), _MOST_WATCHED_FILES) for each in (files.checkpoints, files.output))
        with suppress(OSError):  # a file has just been removed, which is a change too
            for path in chain.from_iterable(paths):
                status = path.lstat()
                found.add((path, status.st_size, status.st_mtime_ns))
        seen, self._looked_at = hash(frozenset(found)), time.monotonic()
        if self._seen_files not in (None, seen):
            self._worked_at = self._looked_at
        self._seen_files, self._has_checkpoints = seen, has_files(files.checkpoints)
