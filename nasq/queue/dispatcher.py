"""Publish the Celery messages that the ledger asks for. Nothing here reads or changes the ledger."""

import base64
import json
import re
import secrets
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import redis
from celery import Celery, chord
from kombu.exceptions import OperationalError

from nasq._util.batches import Batches
from nasq.errors import UnreachableError
from nasq.ledger.url import RedisUrl
from nasq.model.outbox import COORDINATOR_QUEUE, Chord, ChordRef, Delivery, Outbox
from nasq.queue import app as names
from nasq.queue.app import MessagePriority, list_of, lists_of, make_app, queue_of, task_id
from nasq.queue.permissions import check_permissions
from nasq.queue.sent_events import EVENT_SECONDS, announce_sent
from nasq.spec.stages import Priority

_TASK_ID = re.compile(rb'"id": "([^"]*)"')
"""Finds a message's task id much faster than parsing its JSON would."""
_PRIORITIES = {
    None: MessagePriority.PLACED,
    Priority.HIGH: MessagePriority.HIGH,
    Priority.URGENT: MessagePriority.URGENT,
    Priority.NORMAL: MessagePriority.NORMAL,
}


def advance_id(job: str) -> str:
    """Return the Celery task id of a job's `advance` task, which asks the coordinator for more trials."""
    return f"{job}-advance"


def _trial_task(delivery: Delivery) -> tuple[str, dict[str, Any]]:
    """Return the name of the Celery task that a trial's message calls, and the message's options."""
    name, id = names.TRIAL_TASKS[delivery.stage], task_id(delivery.job, delivery.trial)
    kwargs = {"job": delivery.job, "trial": delivery.trial}
    if delivery.rank:
        name, id = names.RANK_TASK, f"{id}-rank-{delivery.rank}"
        kwargs["rank"] = delivery.rank
    return name, {
        "kwargs": kwargs,
        "task_id": id,
        "queue": queue_of(delivery.fleet, delivery.queue),
        "priority": int(_PRIORITIES[delivery.priority]),
    }


def _as_kombu_stores(task: Any, queue: str, priority: int) -> str:
    """Return a task's message in the form that it has in a Redis list."""
    properties = {
        **task.properties,
        "delivery_mode": 2,
        "delivery_info": {"exchange": "", "routing_key": queue},
        "delivery_tag": secrets.token_hex(16),
        "priority": priority,
        "body_encoding": "base64",
    }
    body = base64.b64encode(json.dumps(task.body).encode()).decode()
    encoding = {"content-type": "application/json", "content-encoding": "utf-8"}
    return json.dumps({"body": body, **encoding, "headers": task.headers, "properties": properties})


def close_round_task(app: Celery, of: ChordRef) -> Any:
    """Return the signature of a chord's body."""
    return app.signature(
        names.CLOSE_ROUND_TASK,
        kwargs={"job": of.job, "round": of.round, "chord": of.chord},
        immutable=True,
        task_id=f"{of.chord}-close",
        queue=queue_of(of.fleet, COORDINATOR_QUEUE),
    )


class Dispatcher:
    """Sends, lists and removes Celery messages. Its methods raise UnreachableError while Redis is down."""

    def __init__(self, address: RedisUrl) -> None:
        self._address = address
        self.app = make_app(address)
        self._events: Batches[dict[str, Any]] | None = None

    def batch_events(self) -> None:
        """From now on, send Flower's events in batches, until `close`. Call this after any fork."""
        self._events = self._events or Batches(partial(announce_sent, self.app), EVENT_SECONDS)

    def check_permissions(self) -> None:
        """Raise unless this Redis user may do all that a worker or coordinator does."""
        check_permissions(self.app, self._address.shown)

    def publish(self, outbox: Outbox) -> None:
        """Send the Celery messages that an outbox lists.

        These are trial tasks, a chord of train trials, and a task that asks the coordinator to advance the
        job. Chords that are no longer needed are deleted first.
        """
        with self._translated():
            for dropped in outbox.dropped_chords:
                self.app.backend.forget_chord(dropped)
            self.deliver(outbox.deliveries)
            if outbox.chord:
                self._fire(outbox.chord)
            job = outbox.advance
            if job:
                queue = queue_of(job.fleet, COORDINATOR_QUEUE)
                self.app.send_task(
                    names.ADVANCE_TASK, kwargs={"job": job.job}, queue=queue, task_id=advance_id(job.job)
                )

    def deliver(self, deliveries: list[Delivery]) -> None:
        """Send trials' messages. Celery's `send_task` would take a tenth of a quick trial's time."""
        if not deliveries:
            return
        by_list, events = defaultdict(list), []
        for name, options in map(_trial_task, deliveries):
            queue, priority = options.pop("queue"), options.pop("priority")
            shown = {"argsrepr": "()", "kwargsrepr": repr(options["kwargs"])}
            task = self.app.amqp.as_task_v2(
                name=name, ignore_result=True, create_sent_event=True, **shown, **options
            )
            by_list[list_of(queue, priority)].append(_as_kombu_stores(task, queue, priority))
            route = {"queue": queue, "exchange": "", "routing_key": queue}
            events.append({**task.sent_event, **route, "timestamp": time.time()})
        with self._translated():
            for key, messages in by_list.items():
                self._redis.lpush(key, *messages)
        if self._events:
            self._events.add(events)
        else:
            announce_sent(self.app, events)

    def withdraw(self, messages: list[Delivery]) -> None:
        """Take messages out of their queues."""
        unwanted = defaultdict(set)
        for message in messages:
            unwanted[message.fleet, message.queue].add(task_id(message.job, message.trial).encode())
        for (fleet, queue), ids in unwanted.items():
            with self._translated(), self._redis.pipeline(transaction=False) as pipeline:
                for key, waiting in self._messages(fleet, queue).items():
                    for raw in waiting:  # in the order in which LREM searches
                        if ids.intersection(_TASK_ID.findall(raw)):
                            pipeline.lrem(key, 1, raw)
                pipeline.execute()

    def waiting(self, fleet: str, queue: str) -> set[str]:
        """Return the task ids of the messages in a queue."""
        with self._translated():
            lists = self._messages(fleet, queue).values()
        return {json.loads(raw)["headers"]["id"] for messages in lists for raw in messages}

    def delete_queue(self, fleet: str, queue: str) -> None:
        name = queue_of(fleet, queue)
        with self._translated():
            self._redis.delete(*lists_of(name), f"_kombu.binding.{name}")

    def delete_queues_of(self, fleet: str) -> None:
        """Delete the queues of an embedded fleet."""
        with self._translated():
            for key in self._redis.scan_iter(f"*nasq.*@{fleet}*", count=10_000):
                self._redis.delete(key)

    def close(self) -> None:
        if self._events:
            self._events.flush()
        self.app.close()

    @property
    def _redis(self) -> Any:
        return self.app.backend.client

    def _messages(self, fleet: str, queue: str) -> dict[str, list[bytes]]:
        keys = lists_of(queue_of(fleet, queue))
        with self._redis.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.lrange(key, 0, -1)
            return dict(zip(keys, pipeline.execute(), strict=True))

    def _fire(self, fired: Chord) -> None:
        header = [self.app.signature(name, **options) for name, options in map(_trial_task, fired.header)]
        body = close_round_task(self.app, fired)
        # The first id names the header's group. A group passed in would be given a new one.
        chord(header, body, app=self.app, task_id=fired.chord).apply_async(task_id=body.id)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (OperationalError, redis.RedisError, OSError) as error:
            raise UnreachableError(f"cannot use the queues at {self._address.shown}: {error}") from None
