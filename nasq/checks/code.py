"""Pack a job's code for its workers, and check it."""

import logging
import os
from pathlib import Path

from nasq.checks.mistakes import likely_mistakes
from nasq.job_code.bundle import Bundle
from nasq.job_code.credentials import MAY_HOLD_SECRETS
from nasq.job_code.packing import pack
from nasq.job_code.requirements import check_requirements
from nasq.settings import Settings
from nasq.spec.job import NasJobSpec

log = logging.getLogger(__name__)


def checked_code(spec: NasJobSpec, settings: Settings) -> Bundle:
    """Pack a job's code, and warn of the likely mistakes in it and in the job."""
    code = pack_code(spec, settings)
    for mistake in dict.fromkeys(likely_mistakes(spec)):
        log.warning("Warning: %s", mistake)
    return code


def pack_code(spec: NasJobSpec, settings: Settings) -> Bundle:
    """Pack a job's code folder, and check each stage's `requirements` in it."""
    urls = [url.get_secret_value() for url in spec.notify] + settings.notify.split()
    data = [each.path.expanduser() for each in spec.data.values() if each.path]
    code = pack(spec.code, [settings.home, settings.artifact_folder], spec.include, urls, data)
    _warn_of_named_secrets(code)
    check_requirements(spec, code)
    return code


def _warn_of_named_secrets(code: Bundle) -> None:
    """Warn if the code names a file of secrets, since dotenv goes on silently when it is missing."""
    secrets = [path for path, why in code.left_out.items() if why.startswith(MAY_HOLD_SECRETS)]
    sources = [name for name in code.names() if name.endswith((".py", ".sh"))]
    for path in secrets:
        name = Path(path).name
        if name == ".env":
            continue
        for source, content in zip(sources, code.read(sources), strict=True):
            if os.fsencode(name) in content:
                log.warning(
                    "Warning: %s names %s, which is not sent, since %s", source, path, code.left_out[path]
                )
                break
