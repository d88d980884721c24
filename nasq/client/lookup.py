"""Find a job by its id, by the start of its id, or by its name."""

from nasq.errors import InputError
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.queries import Queries

_IDS_LISTED = 5


def find_job(read: Queries, text: object, *, unique: bool = False) -> str:
    """Return the id of the job that `text` stands for.

    A name comes before a prefix, and means the newest job of that name.
    With `unique`, text that could stand for several jobs is refused.
    """
    named, prefixed = read.find(text) if isinstance(text, str) and text else ([], [])
    found = sorted({*named, *prefixed}) if unique else named[-1:] or prefixed
    if not found:
        raise NoSuchJob(text)
    if len(found) > 1:
        ids = ", ".join(found[:_IDS_LISTED]) + (" and more" if len(found) > _IDS_LISTED else "")
        raise InputError(f"{text!r} could mean any of {len(found)} jobs: {ids}; give more of the id")
    return found[0]
