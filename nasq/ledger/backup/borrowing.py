"""Decide whose files the jobs of a restored ledger have. Nothing here does I/O.

A backup names the same files as the ledger that it was taken from, which may still be in use. So in any other
Redis those files are borrowed: they may be read, and are never written or deleted. A Redis is known by its
marks, and two that share any mark are the same.
"""

import json
import re
from typing import Any, NamedTuple

from nasq.ledger.backup.backup_file import Backup

BORROWED_FILES = "belong to the ledger that was backed up"
"""What messages say of borrowed files."""
HOW_TO_TAKE_OVER = "if that ledger is gone for good, run `nasq store --take-over`"

_KEY = "nasq:borrowed"
_NO_STORE_YET = "unknown"
_TRIAL = re.compile(rb'\["nasq:job:\w+:trial:\d+",')


class Loans(NamedTuple):
    """A backup that is ready to be restored, and the jobs whose files it marks as borrowed."""

    backup: Backup
    jobs: set[str]


def why_not_run(job: str) -> str:
    """Explain why a job cannot run on workers in whose store its files are borrowed."""
    return (
        f"job {job} was restored from a backup, and its files in this artifact store {BORROWED_FILES}; "
        f"run it with another NASQ_ARTIFACTS, or {HOW_TO_TAKE_OVER}"
    )


def with_loans(saved: Backup, marks: set[str], *, embedded: bool, take_over: bool) -> Loans:
    """Prepare a backup for the Redis with these marks. With `take_over`, that replaces the backup's own."""
    origin = set(saved.header.marks)
    if take_over:
        marks = marks | origin
    lenders = _as_dict(_value(saved, _KEY))
    if not take_over and not origin & marks:
        jobs = set(_as_dict(_value(saved, "nasq:jobs")))
        if not origin and not embedded:  # an older release's backup, whose unfinished jobs go on in a fleet
            jobs -= set(_value(saved, "nasq:active"))
        stores = _stores(saved)
        lenders = {f"{job} {store}": " ".join(sorted(origin)) for job in jobs for store in stores} | lenders
    lenders = {field: lender for field, lender in lenders.items() if not marks & set(lender.split())}
    entries = [entry for entry in saved.entries if not entry.startswith(_start(_KEY))]
    if lenders:
        value = [text for pair in lenders.items() for text in pair]
        entries.append(json.dumps([_KEY, "hash", value]).encode())
    return Loans(saved._replace(entries=entries), {field.split()[0] for field in lenders})


def _stores(saved: Backup) -> set[str]:
    """Return the ids of the stores that the backup's fleet has used, or would use next."""
    stores = set(saved.header.stores)
    for entry in filter(_TRIAL.match, saved.entries):
        stores.update(_as_dict(_decoded(entry)).get("stores", "").split())
    return stores - {"none"} or {_NO_STORE_YET}


def _start(key: str) -> bytes:
    return f'["{key}",'.encode()


def _value(saved: Backup, key: str) -> Any:
    return next((_decoded(entry) for entry in saved.entries if entry.startswith(_start(key))), [])


def _decoded(entry: bytes) -> Any:
    return json.loads(entry.decode("latin-1"))[2]  # a value may hold any bytes


def _as_dict(alternating: list[str]) -> dict[str, str]:
    return dict(zip(alternating[::2], alternating[1::2], strict=True))
