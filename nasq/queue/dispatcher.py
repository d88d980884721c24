"""Publishing what a ledger transition asks for."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import redis
from celery import chord
from kombu.exceptions import OperationalError

from nasq.errors import UnreachableError
from nasq.ledger import Ledger
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.members import Member
from nasq.ledger.messages import Chord, Delivery, JobRef, Outbox, Withdrawal
from nasq.queue import app as names
from nasq.queue.app import carrier_of, lists_of, make_app, queue_of
from nasq.queue.permissions import check_permissions
from nasq.scheduling.pending import place_pending

log = logging.getLogger(__name__)


def task_id(job: str, trial: int) -> str:
    """The same for every delivery of a trial, so that a chord counts it once and Flower shows one row."""
    return f"{job}-{trial}"


def _priority(delivery: Delivery) -> int:
    if delivery.turn == "now":
        return names.PLACED
    if delivery.stage == "train":
        return names.TRAIN
    return names.GAVE_WAY if delivery.turn else names.URGENT if delivery.priority == 1 else names.SEARCH


class Dispatcher:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.app = make_app(ledger.address)

    def check_permissions(self) -> None:
        """Raise unless this Redis user may do all that a worker or coordinator does."""
        check_permissions(self.app, self._ledger.address.shown)

    def send(self, outbox: Outbox) -> None:
        """The transition already stands, so a message that cannot be sent is left to the reconciler."""
        try:
            with self._translated():
                self._send(outbox)
        except UnreachableError as error:
            log.warning("%s; the coordinator will send the messages later", error)

    def waiting(self, fleet: str, queue: str) -> set[str]:
        """The task ids of the messages in a queue."""
        with self._translated():
            lists = self._messages(fleet, queue).values()
        return {json.loads(raw)["headers"]["id"] for messages in lists for raw in messages}

    def forget(self, member: Member) -> None:
        """Remove a worker or coordinator that is gone, and its own queue."""
        queue = queue_of(member.fleet, member.own_queue)
        with self._translated():
            self._redis.delete(*lists_of(queue), f"_kombu.binding.{queue}")
        self.send(self._ledger.worker.leave(member))

    def forget_fleet(self, fleet: str) -> None:
        """Remove the members and queues of an embedded fleet that has stopped."""
        everyone = self._ledger.read.fleet()
        for member in everyone.live + everyone.gone:
            if member.fleet == fleet:
                self._ledger.worker.leave(member)
        with self._translated():
            for key in self._redis.scan_iter(f"*nasq.*@{fleet}*", count=10_000):
                self._redis.delete(key)

    def close(self) -> None:
        self.app.close()

    @property
    def _redis(self) -> Any:
        return self.app.backend.client

    def _send(self, outbox: Outbox) -> None:
        for each in outbox.withdrawn:
            self._withdraw(each)
        # Parked trials go first, or the trials released with them would take the room that they wait for.
        if outbox.place:
            fleet = self._ledger.read.fleet(parked=True)
            for parked, seats in place_pending(fleet):
                with suppress(NoSuchJob):
                    for delivery in self._ledger.worker.place(parked, seats).deliveries:
                        self._deliver(delivery, priority=names.PLACED)
        for dropped in outbox.dropped_chords:
            self.app.backend.forget_chord(dropped)
        for delivery in outbox.deliveries:
            self._deliver(delivery)
        if outbox.chord:
            self._fire(outbox.chord)
        if job := outbox.advance:
            queue = queue_of(job.fleet, names.COORDINATOR_QUEUE)
            self.app.send_task(
                names.ADVANCE_TASK, kwargs={"job": job.job}, queue=queue, task_id=f"{job.job}-advance"
            )

    def _withdraw(self, message: Withdrawal) -> None:
        mark = json.dumps({"id": task_id(message.job, message.trial)})[1:-1].encode()
        for key, messages in self._messages(message.fleet, message.queue).items():
            for raw in (raw for raw in messages if mark in raw):
                self._redis.lrem(key, 1, raw)

    def _messages(self, fleet: str, queue: str) -> dict[str, list[bytes]]:
        keys = lists_of(queue_of(fleet, carrier_of(queue)))
        with self._redis.pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.lrange(key, 0, -1)
            return dict(zip(keys, pipeline.execute(), strict=True))

    def _fire(self, fired: Chord) -> None:
        header = [self._trial(each) for each in fired.header]
        body = self._body(fired, fired.round, fired.id)
        # The first id names the header's group. A group passed in would be given a new one.
        chord(header, body, app=self.app, task_id=fired.id).apply_async(task_id=body.id)

    def _deliver(self, delivery: Delivery, **options: Any) -> None:
        if header := delivery.header:  # one that is sent again counts only with all of these
            body = self._body(delivery, header.round, header.chord)
            options.update(group_id=header.chord, group_index=header.index, chord=body)
        self._trial(delivery).apply_async(**options)

    def _trial(self, delivery: Delivery) -> Any:
        rank = delivery.rank
        return self.app.signature(
            names.RANK_TASK if rank else names.TRIAL_TASKS[delivery.stage],
            kwargs={"job": delivery.job, "trial": delivery.trial, **({"rank": rank} if rank else {})},
            task_id=task_id(delivery.job, delivery.trial) + (f"-rank-{rank}" if rank else ""),
            queue=queue_of(delivery.fleet, carrier_of(delivery.queue or names.COORDINATOR_QUEUE)),
            priority=_priority(delivery),
        )

    def _body(self, job: JobRef, round: int, chord: str) -> Any:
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
            raise UnreachableError(
                f"cannot use the queues at {self._ledger.address.shown}: {error}"
            ) from None
