"""The two kinds of Celery worker: one that runs trials, and the coordinator."""

import gc
import logging
import os
import signal
import time
import warnings
from contextlib import suppress
from typing import Any, Protocol

from celery import Celery, signals
from celery.exceptions import Ignore, SecurityWarning
from celery.worker.consumer import Consumer

from nasq.errors import NasqError
from nasq.model.base import SHARED_FLEET
from nasq.model.lease import TrialStatus
from nasq.model.members import Member
from nasq.model.outbox import COORDINATOR_QUEUE
from nasq.queue.app import (
    ADVANCE_TASK,
    CLOSE_ROUND_TASK,
    RANK_TASK,
    TRIAL_TASKS,
    node_name,
    queue_of,
)
from nasq.queue.dispatcher import close_round_task
from nasq.queue.events import announce, caption
from nasq.queue.pool import SlotStarts
from nasq.queue.sent_events import EVENT_SECONDS

log = logging.getLogger(__name__)


class Service(Protocol):
    """The callbacks through which Celery drives a worker or a coordinator."""

    member: Member

    def on_ready(self) -> None:
        """Called once the queues are being consumed."""

    def on_shutdown(self) -> None:
        """Called in the signal handler of SIGTERM or Ctrl-C, or when Celery's event loop has crashed."""

    def on_trial(self, job: str, trial: int) -> TrialStatus:
        """Handle a trial's Celery message."""


class WorkerService(Service, Protocol):
    def on_trial(self, job: str, trial: int, rank: int = 0) -> TrialStatus:
        """Handle the Celery message of a trial, or of one rank of a distributed trial."""

    def on_slot_exit(self) -> None:
        """Called in a pool process that is about to end."""


class CoordinatorService(Service, Protocol):
    def advance(self, job: str) -> None: ...

    def close_round(self, job: str, round: int, chord: str) -> None: ...


class _Consumer(Consumer):  # type: ignore[misc]
    _flush_at = 0.0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._stop_requests, writer = os.pipe()
        signals.worker_shutting_down.connect(lambda **_: os.write(writer, b"."), weak=False)

    def register_with_event_loop(self, hub: Any) -> None:
        """Wake the event loop for a request to stop. After a signal, it would sleep on for up to a second."""
        super().register_with_event_loop(hub)
        hub.add_reader(self._stop_requests, os.read, self._stop_requests, 100)

    def on_send_event_buffered(self) -> None:
        """Send events in batches. A round trip to Redis for each would delay the next trial."""
        now = time.monotonic()
        if self.hub and now >= self._flush_at:
            self._flush_at = now + EVENT_SECONDS
            self.hub.call_later(EVENT_SECONDS, super().on_send_event_buffered)

    def start(self) -> None:
        """Treat a crash as a request to stop. Otherwise the worker would be given trials while it ends."""
        try:
            super().start()
        except Exception:
            signals.worker_shutting_down.send(sender=self.hostname)
            raise

    def stop(self) -> None:
        with suppress(Exception):  # Redis may be away
            self._flush_events()
        super().stop()

    def on_connection_error_after_connected(self, exc: Exception) -> None:
        """Close a broken broker connection. Ignore errors in closing it, which would make Celery exit."""
        try:
            with warnings.catch_warnings(action="ignore"):  # about late acknowledgement, which is off
                super().on_connection_error_after_connected(exc)
        except Exception:
            log.debug("The broken connection did not close cleanly", exc_info=True)


class _EmbeddedConsumer(_Consumer):
    def shutdown(self) -> None:
        """Do not wait up to a second for a pending read. The fleet's queues are about to be removed."""
        if self.task_consumer:
            self.task_consumer.channel._in_poll = None
        super().shutdown()


def consume_trials(app: Celery, service: WorkerService) -> int:
    """Run a worker until it is told to stop, and return the exit status.

    Raises NasqError if no slot can start.
    """

    def run_rank(job: str, trial: int, rank: int) -> None:
        service.on_trial(job, trial, rank)

    app.task(name=RANK_TASK, shared=False)(run_rank)
    signals.worker_process_shutdown.connect(lambda **_: service.on_slot_exit(), weak=False)
    member = service.member
    app.conf.worker_disable_prefetch = True  # a busy worker must leave messages to idle ones
    starts, queues = SlotStarts(member.slots), [member.own_queue, *member.queues]
    exit_status = _consume(app, service, queues, pool=starts.pool_class(), concurrency=member.slots)
    if starts.failure:
        raise NasqError(f"a slot cannot start: {starts.failure}")
    return exit_status


def consume_coordination(app: Celery, service: CoordinatorService) -> int:
    def advance(job: str) -> None:
        service.advance(job)

    def close_round(job: str, round: int, chord: str) -> str:
        service.close_round(job, round, chord)
        return f"the chord of round {round} is complete"

    app.task(name=ADVANCE_TASK, shared=False)(advance)
    app.task(name=CLOSE_ROUND_TASK, shared=False)(close_round)
    return _consume(app, service, [COORDINATOR_QUEUE], pool="solo", concurrency=1)


def _consume(app: Celery, service: Service, queues: list[str], **options: Any) -> int:
    def run_trial(task: Any, job: str, trial: int) -> str:
        status = service.on_trial(job, trial)
        result = caption(trial, status)
        # A chord takes a header's first outcome as final. So the ledger says whether one waits for this
        # result, whatever chord the message came with. Answering a dropped one would bring its keys back.
        task.request.chord = None
        header = status.header
        if header:
            body = close_round_task(app, header)
            task.request.update(group=header.chord, group_index=header.index, chord=body)
        if status.state == "succeeded":
            return result
        if task.request.chord:
            task.backend.mark_as_done(task.request.id, result, request=task.request, store_result=False)
        if status.state != "running":
            announce(app, service.member, job, trial, status)
        raise Ignore  # or the trial would show as a success

    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN

    def on_ready(**_: object) -> None:
        # Celery would restart in place, with no warning to the trials.
        if under_nohup:
            signal.signal(signal.SIGHUP, signal.SIG_IGN)
        else:
            signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))
        service.on_ready()

    # Retrying keeps the death of a pool process from failing the chord.
    survive = {"retry_on_worker_lost": True, "default_retry_delay": 0, "max_retries": None}
    for name in TRIAL_TASKS.values():
        app.task(name=name, bind=True, shared=False, **survive)(run_trial)
    for name in [name for name in os.environ if name.startswith("CELERY_")]:
        del os.environ[name]
    warnings.simplefilter("ignore", SecurityWarning)  # about pickle as root; only JSON is accepted
    # A full Redis would flood the log with this message.
    logging.getLogger("celery.worker.consumer.consumer").addFilter(
        lambda record: not str(record.msg).startswith("Frequent restarts")
    )
    signals.setup_logging.connect(lambda **_: None, weak=False)  # keeps the caller's logging
    signals.worker_ready.connect(on_ready, weak=False)
    signals.worker_shutting_down.connect(lambda **_: service.on_shutdown(), weak=False)
    member = service.member
    consumer: type[_Consumer] = _EmbeddedConsumer
    if member.fleet == SHARED_FLEET:
        consumer = _Consumer
    worker = app.Worker(
        hostname=node_name(member),
        queues=[queue_of(member.fleet, queue) for queue in queues],
        consumer_cls=consumer,
        without_mingle=True,
        without_gossip=True,
        quiet=True,
        **options,
    )
    gc.freeze()  # or a collection in each slot would copy every page that it shares with the others
    worker.start()
    return int(worker.exitcode or 0)
