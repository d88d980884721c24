"""The migration from ledger format 2 to format 3. The artifact store needs none.

It must always write exactly format 3. So it works on the stored values, and uses no other part of nasq.
"""

import json
import re
from collections.abc import Iterator

from nasq.ledger.migrations.transactions import Command, Redis, Transaction

_TRIALS_AT_ONCE = 200
_JOB_REQUESTS, _TRIAL_REQUESTS = ("stages", "measure_resources"), ("resources", "running_with")
"""The fields with resource requests. The scheduler compares those as text with what it would write."""


def transactions(redis: Redis, cursor: str) -> Iterator[Transaction]:
    """Yield the transactions that migrate nasq's Redis data to format 3, one job after another.

    `cursor` is empty at the start. To resume, it is the JSON `[job index, trial id]` of the first trial that
    is not yet converted.
    """
    first_job, next_trial = json.loads(cursor or "[0, 1]")
    for index, id in enumerate(redis.zrange("nasq:jobs", first_job, -1), first_job):
        key = f"nasq:job:{id.decode()}"
        trials, updates, stages = redis.hmget(key, "trials", "updates", "stages")
        end, version = int(trials or 0) + 1, _version(updates)
        for first in range(next_trial, end, _TRIALS_AT_ONCE):
            ids = range(first, min(first + _TRIALS_AT_ONCE, end))
            yield Transaction(_trials(redis, key, ids, version), json.dumps([index, ids.stop]))
        next_trial = 1
        commands = _job(key, stages, version)
        if redis.hexists(key, "has_requirements"):
            commands += [("HDEL", key, "has_requirements"), ("HSET", key, "has_assets", 1)]
        commands += _renamed_digests(key, _JOB_REQUESTS, redis.hmget(key, *_JOB_REQUESTS))
        yield Transaction(commands, json.dumps([index + 1, next_trial]))


def _version(updates: bytes | None) -> int:
    """Return the version of a job or a trial. In format 2, each update made a new version of every stage."""
    return int(updates or 0) + 1


def _job(key: str, stages: bytes, version: int) -> list[Command]:
    if version == 1:
        return []
    return [("HSET", key, f"{stage['name']}_version", version) for stage in json.loads(stages)]


def _renamed_digests(key: str, fields: tuple[str, ...], values: list[bytes | None]) -> list[Command]:
    commands: list[Command] = []
    for field, value in zip(fields, values, strict=True):
        renamed = re.sub(rb'"requirements_digest(\\*":)', rb'"environment_digest\1', value or b"")
        if value and renamed != value:
            commands.append(("HSET", key, field, renamed))
    return commands


def _trials(redis: Redis, job_key: str, ids: range, job_version: int) -> list[Command]:
    with redis.pipeline(transaction=False) as reads:
        for id in ids:
            reads.hmget(f"{job_key}:trial:{id}", "updates", "child", "sent_to", *_TRIAL_REQUESTS)
        trials = reads.execute()
    commands: list[Command] = []
    for id, (updates, child, sent_to, *requests) in zip(ids, trials, strict=True):
        key = f"{job_key}:trial:{id}"
        if _version(updates) > 1:
            commands.append(("HSET", key, "version", _version(updates)))
        commands += _renamed_digests(key, _TRIAL_REQUESTS, requests)
        if sent_to:
            commands.append(("HDEL", key, "sent_to"))
        if child is None:
            continue
        commands += [("HDEL", key, "child"), ("HSET", key, "children", child)]
        child_state, child_updates = redis.hmget(f"{job_key}:trial:{int(child)}", "state", "updates")
        if child_state in (b"failed", b"infeasible") and _version(child_updates) == job_version:
            commands.append(("SADD", f"{job_key}:ruled_out", id))
    return commands
