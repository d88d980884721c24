"""A trial's page."""

import json
import re
from itertools import islice

from nasq._util.text import without_escapes
from nasq.client.connection import Connection
from nasq.client.download import outputs
from nasq.client.job import Job
from nasq.client.logs import end_of_log
from nasq.errors import NasqError, UnreachableError
from nasq.model.records import AttemptRecord
from nasq.web.render import PageUpdate, fragments
from nasq.web.serialize import curves, is_final, known_goals

_LOG_BYTES = 64_000
_MOST_FILES = 200
_FAILED_RANK = re.compile(r"rank (\d+) on ")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]")


def trial_update(
    connection: Connection, job: Job, id: int, attempt: int | None, rank: int | None
) -> PageUpdate:
    """Return the content of a trial's page, including the end of its log.

    `attempt` and `rank` select the log. They default to the latest attempt, and to the rank that failed.
    """
    trial, spec, attempts = job.trial(id), job.spec, connection.ledger.read.attempts(job.id, id)
    if rank is None:
        rank = 0
        if trial.ranks > 1:
            rank = _failed_rank(attempts, attempt or trial.attempts)
    log, skipped = end_of_log(connection, job.id, trial, attempt, rank, _LOG_BYTES)
    files, no_files = [], "The trial has saved nothing in its output folder."
    final = is_final(trial) and trial.stage == "train"  # any other may yet be promoted, or lose its files
    try:
        files = list(islice(outputs(connection, job.id, trial), _MOST_FILES + 1))
    except (NasqError, OSError) as error:
        no_files, final = f"Not available: {error}.", final and not isinstance(error, UnreachableError)
    trained = None
    if trial.children:
        trained = job.trial(trial.children[-1])
    markup = fragments(
        "trial",
        job=job,
        trial=trial,
        metric=spec.metric.name,
        trained=trained,
        can_promote=bool(spec.train) and (trial.stage, trial.state) == ("search", "succeeded"),
        attempts=attempts,
        attempt=attempt or trial.attempts,
        rank=rank,
        log=_plain_log(log),
        skipped=skipped,
        files=files[:_MOST_FILES],
        more_files=len(files) > _MOST_FILES,
        no_files=no_files,
    )
    lines = curves(connection.ledger.read.curves(job.id, id)[0], spec.metric.name)
    return PageUpdate(markup, json.dumps({"lines": lines, "goals": known_goals(spec)}), final=final)


def _failed_rank(attempts: list[AttemptRecord], number: int) -> int:
    """Return the rank that an attempt's reason names, or else 0."""
    reasons = {each.number: each.reason for each in attempts}
    failed = _FAILED_RANK.match(reasons.get(number) or "")
    if not failed:
        return 0
    return int(failed[1])


def _plain_log(log: str) -> str:
    """Remove colours and control characters from a log, and keep only each progress bar's last state."""
    lines = (line.rstrip("\r").rpartition("\r")[2] for line in log.split("\n"))
    return _CONTROL.sub("", without_escapes("\n".join(lines)))
