"""The Celery app, and the names of its tasks and queues. `docs/architecture.md` explains the settings."""

import re
from typing import Any

from celery import Celery
from celery.backends.redis import RedisBackend, ResultConsumer

from nasq.ledger.members import Member
from nasq.ledger.url import RedisUrl

TRIAL_TASKS = {"search": "nasq.search_trial", "train": "nasq.train_trial"}
RANK_TASK = "nasq.rank"
ADVANCE_TASK = "nasq.advance"
CLOSE_ROUND_TASK = "nasq.close_round"
COORDINATOR_QUEUE = "nasq.coordinator"

# Lower goes first, across all the queues of a worker.
PLACED, TRAIN, URGENT, GAVE_WAY, SEARCH = PRIORITIES = [0, 3, 6, 8, 9]


def queue_of(fleet: str, queue: str) -> str:
    """Embedded fleets share a Redis, so each has queues of its own."""
    return f"{queue}@{fleet}" if fleet else queue


def carrier_of(queue: str) -> str:
    """Return the Celery queue that carries the messages of a queue in the ledger.

    Many names match one GPU, so a worker cannot listen for them all. A trial that names an accelerator is
    sent to its tool's queue for any GPU, and a worker that reads it without such a GPU parks it.
    """
    return re.sub(r"^(nasq\.[^.]+)\.(?!cpu$)[^.]+$", r"\1.gpu", queue)


def node_name(member: Member) -> str:
    return f"{member.name}@{member.host}"


def lists_of(queue: str) -> list[str]:
    """The Redis lists in which Celery keeps a queue: one for each priority."""
    return [f"{queue}:{priority}" if priority else queue for priority in PRIORITIES]


class _NoListener(ResultConsumer):  # type: ignore[misc]
    """Nobody waits for a result. Subscribing to one leaks, and can hold up exit while Redis is down."""

    def consume_from(self, task_id: str) -> None:
        pass

    def cancel_for(self, task_id: str) -> None:
        pass


class ChordBackend(RedisBackend):  # type: ignore[misc]
    ResultConsumer = _NoListener

    def forget_chord(self, chord: str) -> None:
        self.client.delete(
            *(self.get_key_for_group(chord, end) for end in ("", ".j", ".t", ".s", ".c", ".d"))
        )


class _App(Celery):  # type: ignore[misc]
    """Celery would let another project's CELERY_* variables override the broker's address."""

    broker: str

    def connection_for_read(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_read(self.broker, **options)

    def connection_for_write(self, url: str | None = None, **options: Any) -> Any:
        return super().connection_for_write(self.broker, **options)


def make_app(address: RedisUrl) -> Celery:
    backend = f"{__name__}:ChordBackend+{address.for_celery.removeprefix('redis+')}"
    app = _App(
        "nasq", loader="app", broker=address.for_celery, backend=backend, fixups=[], set_as_current=False
    )
    app.broker = address.for_celery
    app.conf.update(
        task_acks_late=False,
        task_ignore_result=True,
        task_default_queue=COORDINATOR_QUEUE,
        task_send_sent_event=True,
        worker_send_task_events=True,
        worker_prefetch_multiplier=1,
        worker_hijack_root_logger=False,
        worker_redirect_stdouts=False,
        worker_proc_alive_timeout=60,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        broker_channel_error_retry=True,
        broker_transport_options={
            "ack_emulation": False,
            "priority_steps": PRIORITIES,
            "sep": ":",
            "max_retries": 1,
            "socket_timeout": 30,
            "socket_connect_timeout": 5,
            "socket_keepalive": True,
        },
        result_backend_always_retry=True,
        result_chord_expires=0,
        result_expires=3600,
    )
    return app
