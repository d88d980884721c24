"""The migration from ledger format 1 to format 2. The artifact store needs none.

It must always write exactly format 2. So it works on the stored values, and uses no other part of nasq.
"""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from nasq.ledger.migrations.transactions import Command, Redis, Transaction

Fields = dict[str, str]
Json = dict[str, Any]

_TRIALS_AT_ONCE = 200
_STAGE_FIELDS = ("queue", "need", "replicas", "cards", "share", "max_attempts")
_TRIAL_FIELDS = {"search_trial": "parent", "train_trial": "child", "lost": "charged"}
_THOUSANDTH = 10**6
"""Format 1 books a GPU in thousandths, and format 2 in billionths."""
_STAGES = {
    "search": {"source": "sampler", "priority": 2, "urgent_priority": 1},
    "train": {"source": "promotion", "priority": 0, "urgent_priority": 0},
}
_REQUEST_DEFAULTS = {"tool": "custom", "replicas": 1, "gpus": 0, "accelerator": None}


def transactions(redis: Redis, cursor: str) -> Iterator[Transaction]:
    """Yield the transactions that migrate nasq's Redis data to format 2: first global keys, then each job.

    `cursor` is empty at the start. To resume, it is the JSON `[job index, trial id]` of the first trial that
    is not yet converted.
    """
    if not cursor:
        commands = _gpu_loads(redis) + _pending_queue(redis)
        yield Transaction(commands, json.dumps([0, 1]))
    first_job, first_trial = json.loads(cursor or "[0, 1]")
    for index, id in enumerate(redis.zrange("nasq:jobs", first_job, -1), first_job):
        key = f"nasq:job:{id.decode()}"
        job, spec = _fields(redis, key), json.loads(redis.get(f"{key}:spec"))
        end = int(job.get("trials", 0)) + 1
        for first in range(first_trial, end, _TRIALS_AT_ONCE):
            ids = range(first, min(first + _TRIALS_AT_ONCE, end))
            commands = [command for trial in ids for command in _trial(redis, key, trial, spec)]
            yield Transaction(commands, json.dumps([index, ids.stop]))
        first_trial = 1
        yield Transaction(_job(redis, key, job, spec), json.dumps([index + 1, 1]))


def _gpu_loads(redis: Redis) -> list[Command]:
    loads = _fields(redis, "nasq:cards").items()
    return [
        ("DEL", "nasq:cards"),
        *(("HSET", "nasq:gpus", id, int(load) * _THOUSANDTH) for id, load in loads),
    ]


def _pending_queue(redis: Redis) -> list[Command]:
    commands: list[Command] = [("DEL", "nasq:parked")]
    for member, score in redis.zrange("nasq:parked", 0, -1, withscores=True):
        job, trial = member.decode().split(":")
        key, position = f"nasq:job:{job}:trial:{trial}", int(score) * 100
        stage, gate = (each.decode() for each in redis.hmget(key, "stage", "gate"))
        commands.append(("HSET", key, "pending", stage, "pending_at", position))
        if gate == "gathering":
            commands.append(("SADD", "nasq:placed", member))
        else:
            commands.append(("ZADD", f"nasq:job:{job}:pending:{stage}", position, trial))
            commands.append(("SADD", "nasq:pending", f"{job}:{stage}"))
    return commands


def _job(redis: Redis, key: str, job: Fields, spec: Json) -> list[Command]:
    old = ["parallel", "top", *(f"{stage}_{name}" for stage in ("search", "train") for name in _STAGE_FIELDS)]
    commands: list[Command] = [
        ("HDEL", key, *old),
        ("HSET", key, "stages", _compact(_stages(spec))),
    ]
    commands.append(("HSET", key, "started_at", job["created_at"]))
    if "deadline" in job:
        commands += [("HDEL", key, "deadline"), ("HSET", key, "times_out_at", job["deadline"])]
    if int(job.get("informed", 0)) > int(job.get("completions", 0)):  # after Redis came back from a copy
        commands.append(("HDEL", key, "informed"))
    commands += _renames(redis, {f"{key}:doubtful": f"{key}:unconfirmed"})
    if "keep" in job:
        for member, score in redis.zrange(f"{key}:ranking:search", 0, int(job["keep"]) - 1, withscores=True):
            completion, trial = map(int, member.split(b":"))
            commands.append(("HSET", f"{key}:contenders", trial, f"{completion} {score!r}"))
    if job["state"] == "failed":  # the trials that were left to finish, for the job's timeout
        running = (id.decode() for id in redis.zrange(f"{key}:in:running", 0, -1))
        spared = [id for id in running if redis.hget(f"{key}:trial:{id}", "stage") == b"train"]
        if spared:
            commands.append(("HSET", key, "spared", " ".join(spared)))
    return commands


def _stages(spec: Json) -> list[Json]:
    return [
        {
            "name": name,
            **constants,
            "parallel": spec[name]["max_parallel_trial_count"],
            "max_attempts": spec[name]["job"]["max_attempts"],
            "resources": _resources(spec[name]["job"]),
        }
        for name, constants in _STAGES.items()
        if spec[name]
    ]


def _resources(block: Json) -> Json:
    """Return where a stage's trials are sent and what they book, given the stage's `job` in the spec."""
    hardware = "gpu" if block["gpus"] else "cpu"
    return {
        "queue": f"nasq.{block['tool']}.{block['accelerator'] or hardware}",
        "carrier": f"nasq.{block['tool']}.{hardware}",
        "replicas": block["replicas"],
        "gpus": math.ceil(block["gpus"]),
        "needs_scheduler": False,
        "request": _compact(_request(block)),
    }


def _request(block: Json) -> Json:
    return {name: block[name] for name, default in _REQUEST_DEFAULTS.items() if block[name] != default}


def _trial(redis: Redis, job_key: str, id: int, spec: Json) -> list[Command]:
    key = f"{job_key}:trial:{id}"
    old = _fields(redis, key)
    new = {_TRIAL_FIELDS.get(name, name): value for name, value in _booking(old).items()}
    # No rank of an attempt from before the upgrade can report, so a gang's lease decides how it ends.
    for name in ("interrupted", "attempt_at", "ending", "in_line"):
        new.pop(name, None)
    if "child" in new:
        new["promoted"] = "1"
        if (redis.hget(f"{job_key}:trial:{new['child']}", "reason") or b"").startswith(b"superseded: "):
            del new["child"]
    if "saved" in new:
        new["saved"] = _compact(list(map(_manifest, new["saved"].split())))
    block = spec[old["stage"]]["job"]
    request, replicas, gpus = _request(block), block["replicas"], block["gpus"]
    records: list[Json] = [record | {"resources": request} for record in _attempts(old)]
    if "token" in old and old.get("gate") != "gathering":
        new |= {"attempt_at": old.get("attempt_at", old["started_at"]), "running_with": _compact(request)}
        if gpus:
            new["running_gpus"] = str(gpus * replicas)
        if old["state"] != "running":  # its attempt was cancelled, and is recorded when its lease is released
            new["cancelled_for"] = records.pop()["reason"]
    seconds = sum(max(record["ended_at"] - record["started_at"], 0) for record in records) / 1000
    new["seconds"] = str(seconds)
    commands: list[Command] = [("DEL", key), ("HSET", key, *(part for item in new.items() for part in item))]
    commands.append(("HINCRBYFLOAT", job_key, "slot_seconds", seconds * replicas))
    commands.append(("HINCRBYFLOAT", job_key, "gpu_seconds", seconds * replicas * gpus))
    commands += [("RPUSH", f"{key}:attempts", _compact(record)) for record in records]
    if "gang" in old:
        commands += _gang(redis, key, len(json.loads(old["gang"])))
    return commands


def _attempts(trial: Fields) -> list[Json]:
    """Return a record of each attempt that has ended. Its cause is inferred from its reason."""
    records = [
        {name: int(each[name]) for name in ("number", "started_at", "ended_at")}
        | {
            "workers": each["workers"],
            "state": "queued",
            "reason": each["reason"],
            "cause": _interruption(each["reason"]),
        }
        for each in json.loads(trial.get("interrupted", "[]"))
    ]
    if trial["state"] in ("succeeded", "stopped", "infeasible", "failed"):
        if "workers" in trial:
            workers = json.loads(trial["workers"])
        else:
            workers = [trial["worker"]]
        last = {
            "number": int(trial["attempts"]),
            "workers": workers,
            "started_at": int(trial.get("attempt_at", trial["started_at"])),
            "ended_at": int(trial["ended_at"]),
            "state": trial["state"],
            "reason": trial.get("reason"),
            "cause": _final_cause(trial["state"], trial.get("reason", "")),
        }
        records.append(last)
    return records


def _interruption(reason: str) -> str:
    if reason.startswith("the job "):
        return "cancelled"
    if reason == "its worker was stopped":
        return "worker_stopped"
    if reason.endswith(" was lost"):
        return "worker_lost"
    return "worker_unfit"


def _final_cause(state: str, reason: str) -> str:
    causes = {"succeeded": "succeeded", "stopped": "pruned", "infeasible": "infeasible"}
    if state in causes:
        return causes[state]
    if reason.startswith("no attempts left"):
        return _interruption(reason)
    own = re.sub(r"^rank \d+ on .*?: ", "", reason)
    if re.match(r"cannot start |worker .* could not (run it|store its files): ", own):
        return "worker_error"
    if own.startswith("timed out after "):
        return "timeout"
    return "trial_error"


def _manifest(key: str) -> dict[str, object]:
    attempt, rank = re.findall(r"/attempt-(\d+)/rank-(\d+)/", key)[0]
    serial = key.rpartition("/")[2].partition("-")[0]
    return {"attempt": int(attempt), "rank": int(rank), "serial": int(serial), "key": key}


def _gang(redis: Redis, key: str, ranks: int) -> list[Command]:
    commands = _renames(redis, {f"{key}:seats": f"{key}:allocations"})
    commands.append(("DEL", *(f"{key}:meeting:{number}" for number in (1, 2, 3))))
    for rank in range(ranks):
        fields = _booking(_fields(redis, f"{key}:seat:{rank}"))
        if "accelerator" in fields:
            fields["gpu_model"] = fields.pop("accelerator")
        renamed = (part for item in fields.items() for part in item)
        commands += [("DEL", f"{key}:seat:{rank}"), ("HSET", f"{key}:allocation:{rank}", *renamed)]
    return commands


def _booking(old: Fields) -> Fields:
    """Convert the GPUs that a trial or a gang's seat holds, if it holds a slot."""
    if "cards" not in old:
        return old
    shares = [int(old["share"]) * _THOUSANDTH] * len(json.loads(old["cards"]))
    others = {name: value for name, value in old.items() if name not in ("cards", "share")}
    return others | {"gpus": old["cards"], "shares": _compact(shares)}


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _fields(redis: Redis, key: str) -> Fields:
    return {name.decode(): value.decode() for name, value in redis.hgetall(key).items()}


def _renames(redis: Redis, names: dict[str, str]) -> list[Command]:
    return [("RENAME", old, new) for old, new in names.items() if redis.exists(old)]
