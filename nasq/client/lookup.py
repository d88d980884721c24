"""Find a job by its id, by the start of its id, or by its name."""

from contextlib import suppress
from difflib import get_close_matches

from nasq.errors import InputError
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.queries import Queries

_IDS_LISTED = 5
_JOBS_COMPARED = 100


def find_job(read: Queries, text: object, *, unique: bool = False) -> str:
    """Return the id of the job that `text` stands for.

    A name comes before a prefix, and means the newest job of that name.
    With `unique`, text that could stand for several jobs is refused.
    """
    named, prefixed = read.find(text) if isinstance(text, str) and text else ([], [])
    found = sorted({*named, *prefixed}) if unique else named[-1:] or prefixed
    if not found:
        raise NoSuchJob(text, _similar(read, str(text)))
    if len(found) > 1:
        ids = ", ".join(found[:_IDS_LISTED]) + (" and more" if len(found) > _IDS_LISTED else "")
        raise InputError(f"{text!r} could mean any of {len(found)} jobs: {ids}; give more of the id")
    return found[0]


def _similar(read: Queries, text: str) -> str | None:
    """Return the name or the id of a recent job that `text` may be a misspelling of."""
    known: dict[str, str] = {}
    for job in read.jobs()[-_JOBS_COMPARED:]:
        with suppress(NoSuchJob):
            known |= {job: job, (name := read.summary(job).name).lower(): name}
    return next((known[each] for each in get_close_matches(text.lower(), known, n=1, cutoff=0.7)), None)
