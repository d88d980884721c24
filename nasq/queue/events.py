"""What Flower, or any other Celery monitor, is told about a trial."""

import re
from contextlib import suppress

import redis
from celery import Celery
from kombu.exceptions import OperationalError

from nasq.ledger.members import Member
from nasq.ledger.messages import TrialStatus
from nasq.queue.app import node_name
from nasq.queue.dispatcher import task_id


def caption(trial: int, standing: TrialStatus) -> str:
    """Such as `succeeded, accuracy=0.97 (digits, trial 12, round 2)`."""
    value = "" if standing.value is None else f", {standing.metric}={standing.value:.5g}"
    place = [standing.name, f"trial {trial}", standing.round and f"round {standing.round}"]
    reason = f": {standing.reason}" if standing.reason else ""
    text = f"{standing.state}{value} ({', '.join(map(str, filter(None, place)))}){reason}"
    return re.sub(r"\s+", " ", text)[:500]


def announce(app: Celery, member: Member, job: str, trial: int, standing: TrialStatus) -> None:
    """Flower shows `failed` as FAILURE, and the other states by their own names. It may be lost."""
    fields = {"exception": standing.reason} if standing.state == "failed" else {}
    with (
        suppress(OperationalError, redis.RedisError, OSError),
        app.events.default_dispatcher(hostname=node_name(member)) as events,
    ):
        events.send(
            f"task-{standing.state}", uuid=task_id(job, trial), result=caption(trial, standing), **fields
        )
