"""Send Celery's `task-sent` events in batches, since a round trip for each would slow down quick trials."""

from contextlib import suppress
from typing import Any

import redis
from celery import Celery
from celery.events import Event, get_exchange
from celery.utils.nodenames import anon_nodename
from celery.utils.time import utcoffset
from kombu.exceptions import OperationalError

EVENT_SECONDS = 0.2
"""The time between two batches of one process's events."""


def announce_sent(app: Celery, tasks: list[dict[str, Any]]) -> None:
    """Send a `task-sent` event with the fields of each task, all in one message, and ignore an outage."""
    sender = {"hostname": anon_nodename(), "utcoffset": utcoffset()}
    events = [Event("task-sent", **sender, **fields) for fields in tasks]
    with suppress(OperationalError, redis.RedisError, OSError), app.producer_or_acquire() as producer:
        exchange = get_exchange(producer.connection)
        producer.publish(events, exchange=exchange.name, routing_key="task.multi", declare=[exchange])
