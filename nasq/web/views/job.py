"""A job's page, live or as a report."""

from datetime import UTC, datetime

from nasq.client.connection import Connection
from nasq.web.feed import Feed
from nasq.web.render import PageUpdate, fragments, page


def job_news(feed: Feed, cursor: str = "", *, offline: bool = False) -> PageUpdate:
    summary, parts, cursor = feed.since(cursor)
    return PageUpdate(
        fragments("job", job=summary, metric=feed.metric, offline=offline), parts, cursor, final=offline
    )


def job_page(feed: Feed, *, offline: bool = False) -> bytes:
    news = job_news(feed, offline=offline)
    return page(
        "job",
        news,
        title=feed.job.name,
        job=feed.job.id,
        metric=feed.metric,
        offline=offline,
        now=datetime.now(UTC),
    )


def report(connection: Connection, job: str) -> bytes:
    return job_page(Feed(connection, job), offline=True)
