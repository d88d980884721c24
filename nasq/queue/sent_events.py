"""Send Celery's `task-sent` events in batches, since a round trip for each would slow down quick trials."""

import time
from contextlib import suppress
from functools import cached_property
from typing import Any

import redis
from celery import Celery
from celery.events import Event
from celery.utils.time import utcoffset
from kombu.exceptions import OperationalError

EVENT_SECONDS = 0.2
"""The least time between two batches of one process's events."""


class SentEvents:
    """Takes the place of Celery's event dispatcher when a task is sent. Use it from one thread at a time."""

    def __init__(self, app: Celery) -> None:
        self._app = app
        self._events: list[dict[str, Any]] = []
        self._due = 0.0

    @cached_property
    def _dispatcher(self) -> Any:
        return self._app.events.Dispatcher(enabled=False)

    def publish(self, type: str, fields: dict[str, Any], *_: Any, **__: Any) -> None:
        """Add an event to the next batch. Celery calls this."""
        own = self._dispatcher
        about = {"hostname": own.hostname, "pid": own.pid, "clock": own.clock.forward()}
        self._events.append(Event(type, utcoffset=utcoffset(), **about, **fields))

    def flush_if_due(self) -> float | None:
        """Send the batch if it is due. Return the seconds until it is, or None if no event is left."""
        if self._events and (seconds := self._due - time.monotonic()) > 0:
            return seconds
        self.flush()
        return None

    def flush(self) -> None:
        """Send the batch now. During an outage it is dropped."""
        events, self._events = self._events, []
        if not events:
            return
        self._due, exchange = time.monotonic() + EVENT_SECONDS, self._dispatcher.exchange
        with (
            suppress(OperationalError, redis.RedisError, OSError),
            self._app.producer_or_acquire() as producer,
        ):
            producer.publish(events, exchange=exchange.name, routing_key="task.multi", declare=[exchange])
