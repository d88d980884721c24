"""Fetch a trial's files from the artifact store, and the code that it ran from the ledger."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nasq._util.files import remove_tree
from nasq.artifacts.base import Download, MissingError, Output, OutputSource
from nasq.artifacts.downloads import replace_download, staging_folder
from nasq.artifacts.layout import AttemptId, architecture_digest
from nasq.client.connection import Connection
from nasq.errors import InputError, NasqError
from nasq.job_code.bundle import CODE_MARKER, Bundle, unpack
from nasq.ledger import Ledger
from nasq.ledger.commands.queries import Queries
from nasq.model.jobs import CodeVersion
from nasq.model.records import TrialRecord
from nasq.policies.packages import image_digest
from nasq.spec.values import trial_seed

log = logging.getLogger(__name__)


def download(connection: Connection, job: str, trial: TrialRecord, target: Path) -> None:
    """Copy a trial's output folder into `target`, in place of any earlier download there."""
    _check_has_files(connection, job, trial)
    about = _provenance(connection.ledger, job, trial)
    try:
        with staging_folder(target) as staged:
            copied = _copy_outputs(connection, job, trial, staged)
            for path, linked in copied.left_out.items():
                log.warning("Warning: %s is left out: it is a link to %s, which was not stored", path, linked)
            replace_download(target, staged, copied.digests, about)
    except NasqError:
        raise
    except OSError as error:
        raise InputError(f"cannot download to {target}: {error.strerror}") from None


def _provenance(ledger: Ledger, job: str, trial: TrialRecord) -> dict[str, Any]:
    """Return what `nasq.json` says of a trial: enough to tell what it is, and to run it again."""
    summary, version = ledger.read.summary(job), ledger.read.code_version(job, trial.updates)
    image = (version.spec.get(trial.stage) or version.spec["search"])["job"].get("image")
    result = json.loads(trial.model_dump_json())  # which has null for NaN
    finalist = next((each for each in summary.finalists if trial.id in each.trials), None)
    return {
        "job": job,
        "job_name": summary.name,
        "trial": trial.id,
        **{name: result[name] for name in ("stage", "state", "search_trial", "baseline", "params")},
        "metric": version.spec["metric"]["name"],
        **{name: result[name] for name in ("value", "metrics", "step")},
        "seed": trial_seed(version.spec["seed"], trial.proposal, trial.replicate),
        "version": trial.version,
        "code_digest": version.digest if version.is_wanted_one else None,
        "data_digests": _data_digests(version.spec) if version.is_wanted_one else None,
        "image_digest": image and image_digest(ledger.packages.read(job), image),
        "git_commit": version.git.get("git_commit"),
        "git_dirty": version.git.get("git_dirty", False),
        "finalist": finalist.model_dump() if finalist else None,
        "verdict": summary.verdict.model_dump() if summary.verdict else None,
    }


def _data_digests(spec: dict[str, Any]) -> dict[str, str | None]:
    """Return the digest of each of a job's data, or None for what its workers declare."""
    return {name: (data["stored"] or {}).get("digest") for name, data in spec.get("data", {}).items()}


def copy_checkpoints(connection: Connection, job: str, trial: TrialRecord, target: Path) -> None:
    """Copy a trial's checkpoint folder into the folder `target`."""
    _check_has_files(connection, job, trial)
    try:
        connection.artifacts.copy_checkpoints(_source(job, trial), target)
    except MissingError as error:
        raise _files_not_found(trial, str(error)) from None


def code_of(read: Queries, job: str, trial: TrialRecord | None) -> CodeVersion:
    """Return the code and the spec with which a trial last started, or without one the job's current ones."""
    updates = trial.updates if trial and trial.attempts else None
    version = read.code_version(job, updates)
    if version.digest is None:
        raise NasqError(f"job {job} was imported from Optuna, so nasq does not have its code")
    if not version.is_wanted_one:
        log.warning("Warning: this is the job's latest code; the first release of nasq kept no earlier code")
    return version


def download_code(connection: Connection, job: str, trial: TrialRecord | None, target: Path) -> None:
    """Write the code that a trial ran into `target`, unless that would overwrite a file that differs."""
    read = connection.ledger.read
    code = Bundle("", read.code(code_of(read, job, trial).digest or ""))
    try:
        names = code.names()
        for name, content in zip(names, code.read(names), strict=True):
            path = target / name
            if path.is_file() and path.read_bytes() != content:
                raise InputError(
                    f"cannot download to {target}: its {name} would be overwritten; give a new folder"
                )
        has_other_files = target.exists() and any(target.iterdir())
        unpack(code.data, target)
        if not has_other_files:
            (target / CODE_MARKER).touch()
    except OSError as error:
        raise InputError(f"cannot download to {target}: {error.strerror}") from None


def _copy_outputs(
    connection: Connection, job: str, trial: TrialRecord, target: Path, tries: int = 5
) -> Download:
    """Fill the new folder `target`, and start again if the trial replaces its files meanwhile."""
    try:
        return connection.artifacts.download(_source(job, trial), target)
    except MissingError as error:
        # A running trial replaces its files, so the record may be out of date.
        latest = connection.ledger.read.trial(job, trial.id) or trial
        if tries == 1 or (latest.saved, latest.discarded) == (trial.saved, trial.discarded):
            raise _files_not_found(trial, str(error)) from None
    remove_tree(target)
    _check_has_files(connection, job, latest)
    return _copy_outputs(connection, job, latest, target, tries - 1)


def outputs(connection: Connection, job: str, trial: TrialRecord) -> Iterator[Output]:
    """Yield the files in a trial's output folder."""
    _check_has_files(connection, job, trial)
    try:
        yield from connection.artifacts.outputs(_source(job, trial))
    except MissingError as error:
        raise _files_not_found(trial, str(error)) from None


def _source(job: str, trial: TrialRecord) -> OutputSource:
    attempt = AttemptId(job, trial.id, trial.attempts)
    return OutputSource(attempt, architecture_digest(trial.stage, trial.proposal), trial.saved)


def _check_has_files(connection: Connection, job: str, trial: TrialRecord) -> None:
    """Raise NasqError if the trial has no files that this client can read.

    That is so if the trial has not run, if its files were discarded, or if they are in S3 and this client
    uses a folder, or the reverse.
    """
    if not trial.attempts and trial.started_at:
        raise NasqError(f"job {job} was imported from Optuna, so its trials have no files")
    if not trial.attempts:
        raise NasqError(f"trial {trial.id} of job {job} has not run, so it has no files")
    if trial.discarded and trial.stage == "measure":
        raise NasqError(
            f"the files of measure trial {trial.id} were not kept, since its architecture is not among the "
            "best; to keep the files of every trial, set search.keep_files to `all`"
        )
    if trial.discarded:
        raise NasqError(
            f"the files of trial {trial.id} were not kept, since it is not among the best search trials; "
            "to keep the files of more trials, raise search.keep_files or set it to `all`. With a train "
            f"stage, this trains it: nasq promote {job} {trial.id}"
        )
    if trial.in_s3 != connection.settings.uses_s3:
        raise _files_not_found(trial, f"they are not in {connection.artifacts.shown}")


def _files_not_found(trial: TrialRecord, cause: str) -> NasqError:
    place = "bucket" if trial.in_s3 else "folder"
    return NasqError(
        f"cannot find the files of trial {trial.id}: {cause}; set NASQ_ARTIFACTS to the "
        f"{place} that worker {trial.worker} writes to. If it is set so, the "
        "files are gone, as can happen when Redis comes back from an older copy"
    )
