"""The Celery app, and the names of its tasks and queues. `docs/architecture.md` explains the settings."""

from enum import IntEnum
from typing import Any

from celery import Celery
from celery.backends.redis import RedisBackend, ResultConsumer

from nasq.ledger.url import RedisUrl
from nasq.model.members import Member
from nasq.model.outbox import COORDINATOR_QUEUE

TRIAL_TASKS = {"measure": "nasq.measure_trial", "search": "nasq.search_trial", "train": "nasq.train_trial"}
RANK_TASK = "nasq.rank"
ADVANCE_TASK = "nasq.advance"
CLOSE_ROUND_TASK = "nasq.close_round"


class MessagePriority(IntEnum):
    """The priorities of Celery's messages. Lower goes first, across all the queues of a worker."""

    PLACED = 0
    """For a trial to which the scheduler has given a slot, and for the coordinator's messages."""
    HIGH = 3
    URGENT = 6
    NORMAL = 9


_PRIORITY_STEPS = list(map(int, MessagePriority))


def queue_of(fleet: str, queue: str) -> str:
    """Return a queue's name in Redis, which ends in `@fleet` unless `fleet` is empty.

    Embedded fleets share one Redis, so each needs queues of its own.
    """
    if fleet:
        return f"{queue}@{fleet}"
    return queue


def task_id(job: str, trial: int) -> str:
    """Return a trial's Celery task id.

    The id stays the same when the trial is sent again, so a chord counts it once and Flower shows one row.
    """
    return f"{job}-{trial}"


def node_name(member: Member) -> str:
    return f"{member.name}@{member.host}"


def list_of(queue: str, priority: int) -> str:
    """Return the Redis list in which Celery keeps a queue's messages of one priority."""
    if priority:
        return f"{queue}:{priority}"
    return queue


def lists_of(queue: str) -> list[str]:
    """Return the Redis lists in which Celery keeps a queue: one for each priority."""
    return [list_of(queue, priority) for priority in _PRIORITY_STEPS]


class _NoListener(ResultConsumer):  # type: ignore[misc]
    """A result consumer that subscribes to nothing, since nasq never waits for a task's result.

    A subscription would leak, and could hold up the exit while Redis is down.
    """

    def consume_from(self, task_id: str) -> None:
        pass

    def cancel_for(self, task_id: str) -> None:
        pass


class ChordBackend(RedisBackend):  # type: ignore[misc]
    """Celery's Redis result backend, which nasq uses only to count the finished tasks of each chord."""

    ResultConsumer = _NoListener

    def forget_chord(self, chord: str) -> None:
        self.client.delete(
            *(self.get_key_for_group(chord, end) for end in ("", ".j", ".t", ".s", ".c", ".d"))
        )


class _App(Celery):  # type: ignore[misc]
    """A Celery app that always uses nasq's broker URL, even if CELERY_* variables name another broker."""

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
            "priority_steps": _PRIORITY_STEPS,
            "sep": ":",
            "max_retries": 1,
            "socket_timeout": 30,
            "socket_connect_timeout": 5,
            "socket_keepalive": True,
        },
        redis_socket_timeout=30,
        redis_socket_connect_timeout=5,
        redis_socket_keepalive=bool(address.host),  # a Unix socket refuses this option
        result_backend_always_retry=True,
        result_chord_expires=0,
        result_expires=3600,
    )
    return app
