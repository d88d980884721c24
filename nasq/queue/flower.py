"""Run Flower, Celery's web monitor, and correct what it shows from the ledger.

Flower learns of tasks from events, which are lost while Redis or its own connection is down. And it counts
only Celery's queues, while parked trials are in the ledger's pending queue.
"""

import re
import signal
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any

from celery.events import Event
from flower import command
from flower.api.tasks import GetQueueLengths
from flower.app import Flower
from flower.urls import settings
from flower.views import BaseHandler
from flower.views.broker import BrokerView
from tornado.ioloop import IOLoop, PeriodicCallback
from tornado.options import options

from nasq.errors import NasqError
from nasq.ledger import Ledger
from nasq.ledger.commands.queries import Queries
from nasq.queue.app import make_app
from nasq.queue.events import event_fields
from nasq.queue.permissions import check_permissions

_CHECK_SECONDS = 5
_TASK_ID = re.compile(r"(?P<job>[0-9a-f]+)-((?P<trial>\d+)(-rank-\d+)?|.+)")
_AS_IN_THE_LEDGER = {
    **dict.fromkeys(("PENDING", "RECEIVED", "RETRY", "QUEUED"), "queued"),
    **dict.fromkeys(("STARTED", "RUNNING"), "running"),
}
"""The ledger's name for each state of a task that has not ended."""


def serve_flower(ledger: Ledger, address: str, port: int, auth: str | None) -> None:
    app = make_app(ledger.address)
    check_permissions(app, ledger.address.shown)
    with app.connection_for_read() as connection:
        app.conf.broker_use_ssl = connection.ssl  # Flower's own client takes no TLS options from the URL
    app.set_default()
    arguments = [
        f"--address={address}",
        f"--port={port}",
        "--read_only",  # revoking a task would not cancel its trial
        "--tasks_columns=name,uuid,state,result,received,runtime,worker",
    ]
    if auth:
        arguments.append(f"--basic_auth={auth}")
    command.apply_env_options()
    command.apply_options("flower", arguments)
    command.extract_settings()
    command.setup_logging()
    flower = Flower(capp=app, options=options, ledger=ledger.read, **settings)
    prefix = ""
    if options.url_prefix:
        prefix = f"/{options.url_prefix.strip('/')}"
    flower.add_handlers(
        ".*", [(f"{prefix}/broker", _BrokerPage), (f"{prefix}/api/queues/length", _BrokerApi)]
    )
    flower.start_http_server()
    PeriodicCallback(partial(_correct_tasks, flower.events.state, ledger.read), 1000 * _CHECK_SECONDS).start()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            flower.start()
    finally:
        flower.stop()


async def _correct_tasks(state: Any, read: Queries) -> None:
    """Give each task that has not ended, and has had no event lately, the state that the ledger has."""
    quiet = {
        id: (task.state, task.timestamp)
        for id, task in state.tasks.items()
        if task.state in _AS_IN_THE_LEDGER and time.time() - (task.local_received or 0) > _CHECK_SECONDS
    }
    with suppress(NasqError):  # Redis is down
        shown = [(id, name) for id, (name, _) in quiet.items()]
        for id, fields in await IOLoop.current().run_in_executor(None, _missed_events, read, shown):
            task = state.tasks.get(id)
            if task and (task.state, task.timestamp) == quiet[id]:
                hostname = task.worker.hostname if task.worker else "nasq"
                about = {"hostname": hostname, "clock": task.clock}
                state.event(Event(uuid=id, local_received=time.time(), **about, **fields))


def _missed_events(read: Queries, shown: Iterable[tuple[str, str]]) -> list[tuple[str, dict[str, Any]]]:
    """Return an event for each task, given by its id and its state in Flower, that has moved on."""
    active, events = {each.job for each in read.active()}, []
    for id, name in shown:
        parts = _TASK_ID.fullmatch(id)
        if parts and parts["trial"]:
            trial = int(parts["trial"])
            status = read.trial_status(parts["job"], trial)
            if status.state != _AS_IN_THE_LEDGER[name]:
                events.append((id, event_fields(trial, status)))
        elif parts and parts["job"] not in active:  # one of the coordinator's tasks
            events.append((id, {"type": "task-ended", "result": "its job has ended"}))
    return events


class _Queues:
    """Takes the place of Flower's broker, and also counts the trials that have no Celery message yet."""

    def __init__(self, broker: Any, read: Queries) -> None:
        self._broker, self._read = broker, read

    async def queues(self, names: list[str]) -> list[dict[str, Any]]:
        messages = Counter({queue["name"]: queue["messages"] for queue in await self._broker.queues(names)})
        waiting = await IOLoop.current().run_in_executor(None, self._read.depths, None)
        counts = {name: max(messages[name], waiting[name]) for name in sorted({*names, *waiting})}
        return [{"name": name, "messages": count, "messages_ready": count} for name, count in counts.items()]


class _WithWaitingTrials(BaseHandler):  # type: ignore[misc]
    def get_broker(self) -> _Queues:
        return _Queues(super().get_broker(), self.settings["ledger"])


class _BrokerPage(_WithWaitingTrials, BrokerView):  # type: ignore[misc]
    pass


class _BrokerApi(_WithWaitingTrials, GetQueueLengths):  # type: ignore[misc]
    pass
