"""Pack a job's code, and fetch the code that a trial ran."""

import logging
import os
from pathlib import Path

from nasq.errors import InputError, NasqError
from nasq.job_code.bundle import Bundle, unpack
from nasq.job_code.credentials import MAY_HOLD_SECRETS
from nasq.job_code.packing import CODE_MARKER, pack
from nasq.job_code.requirements import check_requirements
from nasq.ledger.messages import CodeVersion
from nasq.ledger.queries import Queries
from nasq.ledger.records import TrialRecord
from nasq.settings import Settings
from nasq.spec.job import NasJobSpec

log = logging.getLogger(__name__)


def pack_code(spec: NasJobSpec, settings: Settings) -> Bundle:
    """Pack a job's code folder, and check each stage's `requirements` in it."""
    urls = [url.get_secret_value() for url in spec.notify] + settings.notify.split()
    code = pack(spec.code, [settings.home, settings.artifact_folder], spec.include, urls)
    _warn_of_named_secrets(code)
    check_requirements(spec, code)
    return code


def _warn_of_named_secrets(code: Bundle) -> None:
    """Warn if the code names a file of secrets, since dotenv goes on silently when it is missing."""
    secrets = [path for path, why in code.left_out.items() if why.startswith(MAY_HOLD_SECRETS)]
    sources = [name for name in code.names() if name.endswith((".py", ".sh"))]
    for path in secrets:
        name = Path(path).name
        for source, content in zip(sources, code.read(sources), strict=True):
            if name != ".env" and os.fsencode(name) in content:
                log.warning(
                    "Warning: %s names %s, which is not sent, since %s", source, path, code.left_out[path]
                )
                break


def code_of(read: Queries, job: str, trial: TrialRecord | None) -> CodeVersion:
    """Return the code and the spec with which a trial last started, or without one the job's current ones."""
    version = read.code_version(job, trial.updates if trial and trial.attempts else None)
    if version.digest is None:
        raise NasqError(f"job {job} was imported from Optuna, so nasq does not have its code")
    if not version.is_wanted_one:
        log.warning("Warning: this is the job's latest code; the first release of nasq kept no earlier code")
    return version


def download_code(read: Queries, job: str, trial: TrialRecord | None, target: Path) -> None:
    """Write the code that a trial ran into `target`, unless that would overwrite a file that differs."""
    code = Bundle("", read.code(code_of(read, job, trial).digest or ""))
    try:
        for name, content in zip(names := code.names(), code.read(names), strict=True):
            if (path := target / name).is_file() and path.read_bytes() != content:
                raise InputError(
                    f"cannot download to {target}: its {name} would be overwritten; give a new folder"
                )
        has_other_files = target.exists() and any(target.iterdir())
        unpack(code.data, target)
        if not has_other_files:
            (target / CODE_MARKER).touch()
    except OSError as error:
        raise InputError(f"cannot download to {target}: {error.strerror}") from None
