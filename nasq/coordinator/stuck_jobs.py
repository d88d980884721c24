"""Add a notice for each job that has been unable to make progress for a long time."""

import time
from contextlib import suppress

from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.model.fleet import FleetSnapshot
from nasq.scheduling.explain import blocked_stages

_STUCK_AFTER_LEASES = 20


class StuckJobs:
    """Finds jobs that have had no trial running, or a stage that no worker can run, for 20 leases."""

    def __init__(self, ledger: Ledger, fleet: str, lease_seconds: float) -> None:
        self._ledger = ledger
        self._fleet = fleet
        self._seconds = _STUCK_AFTER_LEASES * lease_seconds
        self._since: dict[tuple[str, str], float] = {}

    def check(self) -> None:
        """Look at every active job once. Call it a few times in each lease period."""
        now, fleet = time.monotonic(), self._ledger.read.fleet()
        found: dict[tuple[str, str], str] = {}
        for active in self._ledger.read.active(self._fleet):
            with suppress(NoSuchJob):
                found |= self._holdup(active.job, fleet)
        self._since = {key: self._since.get(key, now) for key in found}
        for (job, subject), reason in found.items():
            if now - self._since[job, subject] >= self._seconds:
                with suppress(NoSuchJob):
                    self._ledger.notices.add(job, "stuck", subject, reason)

    def _holdup(self, id: str, fleet: FleetSnapshot) -> dict[tuple[str, str], str]:
        """Return what holds a job up, if anything, under a key that changes when the job makes progress."""
        job = self._ledger.read.summary(id)
        if job.state == "paused":
            return {}
        blocked = blocked_stages(job, self._ledger.read.spec(id), fleet)
        for stage, counts in job.counts.items():
            if stage in blocked and job.waiting(stage):
                ended = sum(counts.values()) - counts["queued"] - counts["running"] - counts["cancelled"]
                return {(id, f"{stage} {ended}"): f"the {stage} stage {blocked[stage]}"}
        if any(counts["running"] for counts in job.counts.values()):
            return {}
        ended = sum(sum(each.values()) - each["queued"] - each["cancelled"] for each in job.counts.values())
        return {(id, f"all {ended}"): "none of its trials has a slot"}
