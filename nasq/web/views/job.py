"""A job's web page, for the live dashboard or for an offline report."""

from datetime import UTC, datetime

from nasq.client.connection import Connection
from nasq.display import text as display
from nasq.display.verdict import verdict_sentence
from nasq.web.feed import JobFeed
from nasq.web.render import PageUpdate, fragments, page

_MOST_LISTED = 12


def job_update(feed: JobFeed, cursor: str = "", *, offline: bool = False) -> PageUpdate:
    """Return an update for a job's page: the job's summary as HTML, and the data that has changed.

    `cursor` identifies the last update that the page received. If it is empty, all the data is returned.
    """
    news = feed.since(cursor)
    running = sorted(news.running, key=lambda trial: (not trial.reason, trial.id))  # stalled trials first
    markup = fragments(
        "job",
        job=news.summary,
        objectives=feed.objectives,
        running=running[:_MOST_LISTED],
        suspended=display.best_predicted_first(news.suspended, feed.metric)[:_MOST_LISTED],
        verdict=verdict_sentence(news.summary, news.finalists, feed.metric.name),
        pilot=news.pilot,
        offline=offline,
    )
    return PageUpdate(markup, news.parts, news.cursor, final=offline)


def job_page(feed: JobFeed, *, offline: bool = False) -> bytes:
    update = job_update(feed, offline=offline)
    return page(
        "job",
        update,
        title=feed.job.name,
        job=feed.job.id,
        objectives=feed.objectives,
        offline=offline,
        now=datetime.now(UTC),
    )


def report(connection: Connection, job: str) -> bytes:
    """Render a job's page as one HTML file that works offline."""
    return job_page(JobFeed(connection, job), offline=True)
