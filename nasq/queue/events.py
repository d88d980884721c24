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
    place = f"trial {trial}"
    if status.name:
        place = f"{status.name}, {place}"
    if status.round:
        place += f", round {status.round}"
    text = status.state
    if status.value is not None:
        text += f", {status.metric}={number(status.value)}"
    text += f" ({place})"
    if status.reason:
        text += f": {status.reason}"
    return re.sub(r"\s+", " ", text)[:500]


def event_fields(trial: int, status: TrialStatus) -> dict[str, str | None]:
    """Return the fields of a trial's event. Flower shows `failed` as FAILURE, and other states by name."""
    fields: dict[str, str | None] = {"type": f"task-{status.state}", "result": caption(trial, status)}
    if status.state == "failed":
        fields["exception"] = status.reason
    return fields


def announce(app: Celery, member: Member, job: str, trial: int, status: TrialStatus) -> None:
    """Send a trial's state as a Celery event, and ignore an outage."""
    with (
        suppress(OperationalError, redis.RedisError, OSError),
        app.events.default_dispatcher(hostname=node_name(member)) as events,
    ):
        events.send(uuid=task_id(job, trial), **event_fields(trial, status))
