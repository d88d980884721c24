"""Recognize the job files and the logs among the files of a job's code. No trial depends on them."""

import re
from contextlib import suppress

from nasq.errors import InputError
from nasq.job_code.requirements_file import decoded
from nasq.spec.loader import MAX_FILE_BYTES, read_mapping

_LOG_SUFFIXES = (".log", ".out", ".err")
_JOB_FILE_NAME = re.compile(r"\.(ya?ml|json)\b[^/]*$", re.IGNORECASE)


def is_named_as_job_file(name: str) -> bool:
    """Whether a name is that of a YAML or JSON file, or of a copy such as `job.yaml.bak`."""
    return bool(_JOB_FILE_NAME.search(name))


def text_of(content: bytes) -> str:
    """Decode a file that may be a job file. One that is too large for that gives no text."""
    if len(content) > MAX_FILE_BYTES:
        return ""
    return decoded(content)


def is_job(text: str, name: str) -> bool:
    """Whether the text of the file `name` is a job. Raise InputError if it may be, and cannot be parsed."""
    if "search" not in text or "metric" not in text:
        return False
    fields = read_mapping(text, name)
    search = fields.get("search")
    return "metric" in fields and isinstance(search, dict) and "job" in search


def is_job_file_or_log(name: str, content: bytes) -> bool:
    """Whether a file is a job file, in which a new deadline changes no trial, or a log such as nasq's own."""
    if name.lower().endswith(_LOG_SUFFIXES):
        return True
    with suppress(InputError):
        return is_named_as_job_file(name) and is_job(text_of(content), name)
    return False
