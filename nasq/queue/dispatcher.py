"""Publish the Celery messages that the ledger (the job records in Redis) asks for.

Nothing here reads or changes the ledger.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from celery import chord
from kombu.exceptions import OperationalError

from nasq.errors import UnreachableError
from nasq.ledger.messages import Chord, Delivery, JobRef, Outbox, Withdrawal
from nasq.ledger.url import RedisUrl
from nasq.queue import app as names
from nasq.queue.app import MessagePriority, lists_of, make_app, queue_of
from nasq.queue.permissions import check_permissions
from nasq.queue.sent_events import SentEvents
from nasq.spec.resources import carrier_of
from nasq.spec.stages import Priority

_TASK_ID = re.compile(rb'"id": "([^"]*)"')
"""Finds a message's task id much faster than parsing its JSON would."""
_PRIORITIES = {
    Priority.HIGH: MessagePriority.HIGH,
    Priority.URGENT: MessagePriority.URGENT,
    Priority.NORMAL: MessagePriority.NORMAL,
}


def task_id(job: str, trial: int) -> str:
    """Return a trial's Celery task id.

    The id stays the same when the trial is sent again, so a chord counts it once and Flower shows one row.
    """
    return f"{job}-{trial}"


def advance_id(job: str) -> str:
    """Return the Celery task id of a job's `advance` task, which asks the coordinator for more trials."""
    return f"{job}-advance"


def _priority(delivery: Delivery) -> int:
    if delivery.turn == "now":
        return int(MessagePriority.PLACED)
    usual = _PRIORITIES[delivery.priority]
    return int(min(usual, MessagePriority.YIELDED) if delivery.turn else usual)


def _trial_task(delivery: Delivery) -> tuple[str, dict[str, Any]]:
    """Return the name of the Celery task that a trial's message calls, and the message's options."""
    rank = delivery.rank
    return names.RANK_TASK if rank else names.TRIAL_TASKS[delivery.stage], {
        "kwargs": {"job": delivery.job, "trial": delivery.trial, **({"rank": rank} if rank else {})},
        "task_id": task_id(delivery.job, delivery.trial) + (f"-rank-{rank}" if rank else ""),
        "queue": queue_of(delivery.fleet, carrier_of(delivery.queue or names.COORDINATOR_QUEUE)),
        "priority": _priority(delivery),
    }


class Dispatcher:
    """Sends, lists and removes Celery messages. Its methods raise UnreachableError while Redis is down."""

    def __init__(self, address: RedisUrl) -> None:
        self._address = address
        self.app = make_app(address)

    def check_permissions(self) -> None:
        """Raise unless this Redis user may do all that a worker or coordinator does."""
        check_permissions(self.app, self._address.shown)

    def publish(self, outbox: Outbox, events: SentEvents | None = None) -> None:
        """Send the Celery messages in `outbox`, which lists what a change to the job records requires.

        These are trial tasks, a chord of train trials, and a task that asks the coordinator to advance the
        job. Chords that are no longer needed are deleted first. `events` collects the events for Flower,
        which are otherwise sent at once.
        """
        with self._translated():
            for dropped in outbox.dropped_chords:
                self.app.backend.forget_chord(dropped)
            for delivery in outbox.deliveries:
                self._deliver(delivery, events)
            if outbox.chord:
                self._fire(outbox.chord)
            if job := outbox.advance:
                queue = queue_of(job.fleet, names.COORDINATOR_QUEUE)
                self.app.send_task(
                    names.ADVANCE_TASK, kwargs={"job": job.job}, queue=queue, task_id=advance_id(job.job)
                )

    def withdraw(self, messages: list[Withdrawal]) -> None:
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
        """Delete the queues of an embedded fleet: the temporary worker and coordinator of a local run."""
        with self._translated():
            for key in self._redis.scan_iter(f"*nasq.*@{fleet}*", count=10_000):
                self._redis.delete(key)

    def close(self) -> None:
        self.app.close()

    @property
    def _redis(self) -> Any:
        return self.app.backend.client

    def _messages(self, fleet: str, queue: str) -> dict[str, list[bytes]]:
        keys = lists_of(queue_of(fleet, carrier_of(queue)))
        with self._redis.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.lrange(key, 0, -1)
            return dict(zip(keys, pipeline.execute(), strict=True))

    def _fire(self, fired: Chord) -> None:
        header = [self.app.signature(name, **options) for name, options in map(_trial_task, fired.header)]
        body = self._close_round_task(fired, fired.round, fired.id)
        # The first id names the header's group. A group passed in would be given a new one.
        chord(header, body, app=self.app, task_id=fired.id).apply_async(task_id=body.id)

    def _deliver(self, delivery: Delivery, events: SentEvents | None) -> None:
        options: dict[str, Any] = {"event_dispatcher": events} if events else {}
        if header := delivery.header:  # a header that is sent again counts only with all of these
            body = self._close_round_task(delivery, header.round, header.chord)
            options = {"group_id": header.chord, "group_index": header.index, "chord": body}
        name, own = _trial_task(delivery)
        # Much quicker than through a signature, and Celery's own `repr` of the arguments is slow too.
        self.app.send_task(
            name, argsrepr="()", kwargsrepr=repr(own["kwargs"]), ignore_result=True, **own, **options
        )

    def _close_round_task(self, job: JobRef, round: int, chord: str) -> Any:
        return self.app.signature(
            names.CLOSE_ROUND_TASK,
            kwargs={"job": job.job, "round": round, "chord": chord},
            immutable=True,
            task_id=f"{chord}-close",
            queue=queue_of(job.fleet, names.COORDINATOR_QUEUE),
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (OperationalError, redis.RedisError, OSError) as error:
            raise UnreachableError(f"cannot use the queues at {self._address.shown}: {error}") from None
