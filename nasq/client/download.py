"""Fetching a trial's output folder."""

from collections.abc import Iterator
from pathlib import Path

from nasq.artifacts.base import MissingError, Output
from nasq.artifacts.layout import Attempt
from nasq.client.connection import Connection
from nasq.errors import InputError, NasqError
from nasq.ledger.records import TrialRecord

_TRIES = 5


def download(connection: Connection, job: str, trial: TrialRecord, target: Path) -> None:
    for tries_left in reversed(range(_TRIES)):
        _check(connection, job, trial)
        try:
            connection.artifacts.download(Attempt(job, trial.id, trial.attempts), trial.saved, target)
            return
        except MissingError as error:
            now = connection.ledger.read.trial(job, trial.id) or trial  # a running trial replaces its files
            if not tries_left or (now.saved, now.discarded) == (trial.saved, trial.discarded):
                raise _elsewhere(trial, str(error)) from None
            trial = now
        except NasqError:
            raise
        except OSError as error:
            raise InputError(f"cannot download to {target}: {error.strerror}") from None


def outputs(connection: Connection, job: str, trial: TrialRecord) -> Iterator[Output]:
    _check(connection, job, trial)
    try:
        yield from connection.artifacts.outputs(Attempt(job, trial.id, trial.attempts), trial.saved)
    except MissingError as error:
        raise _elsewhere(trial, str(error)) from None


def _check(connection: Connection, job: str, trial: TrialRecord) -> None:
    if not trial.attempts:
        raise NasqError(f"trial {trial.id} of job {job} has not run, so it has no files")
    if trial.discarded:
        raise NasqError(
            f"the files of trial {trial.id} were not kept, since it is not among the best search trials; "
            "search.keep_files says how many keep theirs, and takes `all`"
        )
    if trial.in_s3 != connection.settings.uses_s3:
        raise _elsewhere(trial, f"they are not in {connection.artifacts.shown}")


def _elsewhere(trial: TrialRecord, cause: str) -> NasqError:
    return NasqError(
        f"cannot find the files of trial {trial.id}: {cause}; set NASQ_ARTIFACTS to the "
        f"{'bucket' if trial.in_s3 else 'folder'} that worker {trial.worker} writes to"
    )
