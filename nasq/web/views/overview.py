"""The dashboard's front page, which lists the jobs, workers and queues."""

import math
from collections import Counter, defaultdict
from contextlib import suppress

from nasq.client.client import client_on
from nasq.client.connection import Connection
from nasq.display.text import queue_rows
from nasq.ledger.connection import NoSuchJob
from nasq.model.fleet import Holder
from nasq.model.members import WHOLE_GPU
from nasq.web.render import PageUpdate, fragments

_JOBS_PER_PAGE = 50
_MOST_QUEUED_READ = 200


def overview_update(connection: Connection, page: int) -> PageUpdate:
    """Return the front page's content. Active jobs come first, then the newest; `page` counts from 1."""
    client, read = client_on(connection), connection.ledger.read
    active = {each.job for each in read.active()}
    jobs = sorted(client.jobs(), key=lambda job: job.id in active)[::-1]
    page = min(page, math.ceil(len(jobs) / _JOBS_PER_PAGE) or 1)
    summaries, waits = [], []
    for job in jobs[(page - 1) * _JOBS_PER_PAGE : page * _JOBS_PER_PAGE]:
        with suppress(NoSuchJob):
            summary = job.summary()
            summaries.append(summary)
            queued = []
            if summary.active:
                queued = job.trials(state="queued", limit=_MOST_QUEUED_READ)
            or_more = ""
            if len(queued) == _MOST_QUEUED_READ:
                or_more = " or more"
            for reason, count in Counter(each.reason for each in queued if not each.suspended).most_common(5):
                waits.append((summary, f"{count}{or_more}", reason))
    workers, depths = client.workers(), read.depths(None)
    return PageUpdate(
        fragments(
            "overview",
            jobs=summaries,
            page=page,
            has_older=len(jobs) > page * _JOBS_PER_PAGE,
            waits=waits,
            workers=workers,
            holders=_by_gpu(read.holders()),
            queues=queue_rows(workers, depths),
            warnings=read.warnings(),
        )
    )


def _by_gpu(holders: list[Holder]) -> defaultdict[str, list[tuple[Holder, float]]]:
    """Return the trials on each GPU, by its id, each with the share of it that it has booked."""
    by_gpu = defaultdict(list)
    for holder in sorted(holders, key=lambda each: (each.job, each.trial)):
        for booking in holder.bookings:
            for gpu, share in booking.shares.items():
                by_gpu[gpu].append((holder, share / WHOLE_GPU))
    return by_gpu
