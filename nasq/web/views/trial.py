"""A trial's page."""

import json
import re
from itertools import islice

from nasq.client.connection import Connection
from nasq.client.download import outputs
from nasq.client.job import Job
from nasq.client.logs import end_of_log
from nasq.errors import NasqError, UnreachableError
from nasq.web.render import PageUpdate, fragments
from nasq.web.serialize import curves, is_final

_LOG_BYTES = 64_000
_MOST_FILES = 200
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def trial_update(connection: Connection, job: Job, id: int, attempt: int | None, rank: int) -> PageUpdate:
    """Return the content of a trial's page, including the end of its log.

    `attempt` selects the run of the trial whose log is shown, and `rank` selects the process.
    """
    trial, metric = job.trial(id), job.spec.metric.name
    log, skipped = end_of_log(connection, job.id, trial, attempt, rank, _LOG_BYTES)
    files, no_files = [], "The trial has saved nothing in its output folder."
    final = is_final(trial) and (trial.stage == "train" or trial.discarded)  # a leader may lose its files
    try:
        files = list(islice(outputs(connection, job.id, trial), _MOST_FILES + 1))
    except (NasqError, OSError) as error:
        no_files, final = f"Not available: {error}.", final and not isinstance(error, UnreachableError)
    markup = fragments(
        "trial",
        job=job,
        trial=trial,
        metric=metric,
        attempts=connection.ledger.read.attempts(job.id, id),
        attempt=attempt or trial.attempts,
        rank=rank,
        log=_plain_log(log),
        skipped=skipped,
        files=files[:_MOST_FILES],
        more_files=len(files) > _MOST_FILES,
        no_files=no_files,
    )
    lines = curves(connection.ledger.read.curves(job.id, id)[0], metric)
    return PageUpdate(markup, json.dumps({"lines": lines}), final=final)


def _plain_log(log: str) -> str:
    """Remove colours and control characters from a log, and keep only each progress bar's last state."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in log.split("\n"))
    return _ESCAPES.sub("", "\n".join(lines))
