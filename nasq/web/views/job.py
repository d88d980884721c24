"""A job's page, live or as a report."""

from datetime import UTC, datetime

from nasq.client.connection import Connection
from nasq.web.feed import JobFeed
from nasq.web.render import PageUpdate, fragments, page


def job_update(feed: JobFeed, cursor: str = "", *, offline: bool = False) -> PageUpdate:
    """Return a job's summary, and the data that has changed since `cursor`."""
    summary, parts, cursor = feed.since(cursor)
    return PageUpdate(
        fragments("job", job=summary, metric=feed.metric, offline=offline), parts, cursor, final=offline
    )


def job_page(feed: JobFeed, *, offline: bool = False) -> bytes:
    update = job_update(feed, offline=offline)
    return page(
        "job",
        update,
        title=feed.job.name,
        job=feed.job.id,
        metric=feed.metric,
        offline=offline,
        now=datetime.now(UTC),
    )


def report(connection: Connection, job: str) -> bytes:
    """Render a job's page as one HTML file that works offline."""
    return job_page(JobFeed(connection, job), offline=True)
