"""Add a notice as soon as there is cause to doubt the result of a running job."""

from contextlib import suppress

from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob


def notice_doubts(ledger: Ledger, fleet: str) -> None:
    """Look at each active job of a fleet once. The notice of a job's end has its doubts too."""
    for active in ledger.read.active(fleet):
        with suppress(NoSuchJob):
            job = ledger.read.summary(active.job)
            if job.state in ("running", "paused"):
                for kind, text in job.doubts.items():
                    ledger.notices.add(job.id, "doubt", kind, text)
