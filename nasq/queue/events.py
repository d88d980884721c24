"""Tell Flower, or any other Celery monitor, about a trial."""

import re
from contextlib import suppress

import redis
from celery import Celery
from kombu.exceptions import OperationalError

from nasq._util.text import number
from nasq.model.lease import TrialStatus
from nasq.model.members import Member
from nasq.queue.app import node_name, task_id


def caption(trial: int, status: TrialStatus) -> str:
    """Describe a trial in one line, such as `succeeded, accuracy=0.97 (digits, trial 12, round 2)`."""
    value = ""
    if status.value is not None:
        value = f", {status.metric}={number(status.value)}"
    place = [status.name, f"trial {trial}", status.round and f"round {status.round}"]
    reason = ""
    if status.reason:
        reason = f": {status.reason}"
    text = f"{status.state}{value} ({', '.join(map(str, filter(None, place)))}){reason}"
    return re.sub(r"\s+", " ", text)[:500]


def event_fields(trial: int, status: TrialStatus) -> dict[str, str | None]:
    """Return the fields of a trial's event. Flower shows `failed` as FAILURE, and other states by name."""
    cause = {}
    if status.state == "failed":
        cause = {"exception": status.reason}
    return {"type": f"task-{status.state}", "result": caption(trial, status), **cause}


def announce(app: Celery, member: Member, job: str, trial: int, status: TrialStatus) -> None:
    """Send a trial's state as a Celery event, and ignore an outage."""
    with (
        suppress(OperationalError, redis.RedisError, OSError),
        app.events.default_dispatcher(hostname=node_name(member)) as events,
    ):
        events.send(uuid=task_id(job, trial), **event_fields(trial, status))
