"""The dashboard's front page, which lists the jobs, workers and queues."""

from collections import Counter
from contextlib import suppress

from nasq.client.client import Client
from nasq.client.connection import Connection
from nasq.display.text import queue_rows
from nasq.ledger.connection import NoSuchJob
from nasq.web.render import PageUpdate, fragments

_JOBS_PER_PAGE = 50
_MOST_QUEUED_READ = 200


def overview_update(connection: Connection, page: int) -> PageUpdate:
    """Return the front page's content. Active jobs come first, then the newest; `page` counts from 1."""
    client, read = Client._over(connection), connection.ledger.read
    active = {each.job for each in read.active()}
    jobs = sorted(client.jobs(), key=lambda job: job.id in active)[::-1]
    summaries, waits = [], []
    for job in jobs[(page - 1) * _JOBS_PER_PAGE : page * _JOBS_PER_PAGE]:
        with suppress(NoSuchJob):
            summaries.append(summary := job.summary())
            queued = job.trials(state="queued", limit=_MOST_QUEUED_READ) if summary.active else []
            for reason, count in Counter(trial.reason for trial in queued).most_common(5):
                waits.append((summary, f"{count}{' or more' * (len(queued) == _MOST_QUEUED_READ)}", reason))
    workers, depths = client.workers(), read.depths(None)
    return PageUpdate(
        fragments(
            "overview",
            jobs=summaries,
            page=page,
            has_older=len(jobs) > page * _JOBS_PER_PAGE,
            waits=waits,
            workers=workers,
            queues=queue_rows(workers, depths),
            warnings=read.warnings(),
        )
    )
