"""Find a job by its id, by the start of its id, or by its name."""

import getpass
import logging
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from nasq.errors import InputError
from nasq.ledger.commands.queries import Queries
from nasq.ledger.connection import NoSuchJob
from nasq.spec.job import NasJobSpec

log = logging.getLogger(__name__)

_IDS_LISTED = 5
_JOBS_COMPARED = 100


class Found(NamedTuple):
    """The job that some text stands for."""

    id: str
    why_read_only: str | None = None
    """Set if the text was only the name of someone else's job, or the start of its id."""


def login() -> str | None:
    """Return the name of this process's user. A container's user may have none."""
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return None


def is_own(spec: NasJobSpec) -> bool:
    """Return whether this process's user owns a job or has submitted it."""
    return login() in (spec.owner, spec.submitter or spec.owner)


def describe_job(job: str, spec: NasJobSpec) -> str:
    """Return a job's id, with its owner unless the job is the user's own."""
    if is_own(spec):
        return job
    return f"{job} of {_owner(spec)}"


def find_job(read: Queries, text: object, *, to_change: bool = False, unique: bool = False) -> Found:
    """Find the job that `text` stands for.

    A name comes before the start of an id. It means the user's newest job of that name. If the user has none,
    it means the newest job of the one owner who has some, with a warning unless that is `to_change`.
    With `unique`, text that could stand for several of the user's jobs is refused too.
    """
    if isinstance(text, str) and text:
        named, prefixed = read.find(text)
    else:
        named, prefixed = [], []
    own = []
    others: dict[str, str] = {}
    for job in reversed(named):
        with suppress(NoSuchJob):
            spec = read.spec(job)
            if not is_own(spec):
                others.setdefault(_owner(spec), job)
            elif unique:
                own.append(job)
            else:
                return Found(job)
    if others and not own:
        return _of_another_owner(str(text), others, to_change)
    found = sorted({*own, *prefixed})
    if not found:
        raise NoSuchJob(text, _similar(read, str(text)))
    if len(found) > 1:
        raise InputError(
            f"{text!r} could mean any of {len(found)} jobs: {_listed(found)}; give more of the id"
        )
    job = found[0]
    if job != text and not is_own(read.spec(job)):  # a mistyped name can be the start of an id
        return Found(job, f"job {job} belongs to {_owner(read.spec(job))}; to change it, give its whole id")
    return Found(job)


def _of_another_owner(name: str, newest_by_owner: dict[str, str], to_change: bool) -> Found:
    lack = f"you have no job named {name!r}"
    if len(newest_by_owner) > 1:
        jobs = _listed([f"{job} of {owner}" for owner, job in newest_by_owner.items()])
        raise InputError(f"{lack}, and several others have: {jobs}; give the id")
    [(owner, job)] = newest_by_owner.items()
    if not to_change:
        log.warning("Using job %s of %s, since %s", job, owner, lack)
    return Found(job, f"{lack}, and job {job} belongs to {owner}; to change that one, give its id")


def _owner(spec: NasJobSpec) -> str:
    return spec.owner or "an unknown user"


def _listed(jobs: list[str]) -> str:
    listed = ", ".join(jobs[:_IDS_LISTED])
    if len(jobs) > _IDS_LISTED:
        listed += " and more"
    return listed


def _similar(read: Queries, text: str) -> str | None:
    """Return the name or the id of a recent job that `text` may be a misspelling of."""
    known: dict[str, str] = {}
    for job in read.jobs()[-_JOBS_COMPARED:]:
        with suppress(NoSuchJob):
            name = read.summary(job).name
            known |= {job: job, name.lower(): name}
    matches = get_close_matches(text.lower(), known, n=1, cutoff=0.7)
    if not matches:
        return None
    return known[matches[0]]
