"""What happened in Redis, read from its append-only file. That holds every write in order, across kills.

When Redis comes back from an older copy, the writes that it has lost are read in the same way.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hiredis

_ENDED = {"succeeded", "stopped", "infeasible", "failed", "cancelled"}
_UNENDED = {"ended_at": 1e18, "cause": None, "reason": "", "charged": False}


def append_only_file(folder: Path) -> Path:
    """There is only one, since this Redis never rewrites it."""
    (path,) = folder.glob("*.incr.aof")
    return path


def commands(path: Path, offset: int) -> Iterator[list[str]]:
    reader = hiredis.Reader(encoding="latin-1")
    with path.open("rb") as file:
        file.seek(offset)
        while data := file.read(1 << 20):
            reader.feed(data)
            while command := reader.gets():
                yield command


def ended_attempts(path: Path, offset: int) -> Iterator[dict[str, Any]]:
    for command in commands(path, offset):
        if command[0].upper() == "RPUSH" and command[1].endswith(":attempts"):
            yield json.loads(command[2])


def history(path: Path, offset: int = 0) -> dict[str, Any]:
    """Trials are named `JOB:TRIAL`, and rounds `JOB:ROUND`.

    `released` has the trials of which a rank gave up its lease, and `discarded` those whose files were to go.
    """
    counted, ended, closed, most_training, headers = (Counter[str]() for _ in range(5))
    most_suspended = Counter[str]()
    suspended: dict[str, set[str]] = defaultdict(set)
    attempts: dict[str, list[dict[str, Any]]] = defaultdict(list)
    sent: dict[str, list[str]] = defaultdict(list)
    training: dict[str, set[str]] = defaultdict(set)
    jobs, train_trials, released, discarded = (set[str]() for _ in range(4))
    for verb, key, *rest in (command for command in commands(path, offset) if len(command) > 2):
        verb = verb.upper()
        if verb == "LPUSH" and key.startswith("nasq.") and (about := json.loads(rest[0])["headers"])["group"]:
            sent[about["group"]].append(about["origin"])
        if not (found := re.fullmatch(r"nasq:job:(\w+)(?::(trial|round|leases):?(\d*)(:\w+)?)?", key)):
            continue
        job, kind, name = found[1], (found[2] or "job") + (found[4] or ""), f"{found[1]}:{found[3]}"
        fields = dict(zip(rest[::2], rest[1::2], strict=True)) if verb == "HSET" else {}
        jobs.add(job)
        if kind == "round":
            closed[name] += fields.get("state") == "closed"
        elif kind == "trial":
            counted[name] += "completion" in fields
            ended[name] += fields.get("state") in _ENDED
            headers.update([fields["chord"]] if "chord" in fields else [])
            if fields.get("stage") == "train":
                train_trials.add(name)
            if fields.get("state") == "running":
                workers = json.loads(fields.get("workers", "0")) or [fields["worker"]]
                attempts[name].append({"at": int(fields["attempt_at"]) / 1000, "workers": workers} | _UNENDED)
            if fields.get("gate") == "suspended":
                suspended[job].add(name)
                most_suspended[job] = max(most_suspended[job], len(suspended[job]))
            elif "gate" in fields or "state" in fields:
                suspended[job].discard(name)
            if "discarded" in fields:
                discarded.add(name)
            if verb == "HINCRBY" and rest[0] == "charged" and name in attempts:
                attempts[name][-1]["charged"] = True
        elif kind == "trial:attempts" and name in attempts:
            record = json.loads(rest[0])
            attempts[name][-1].update(
                ended_at=record["ended_at"] / 1000, cause=record["cause"], reason=record.get("reason") or ""
            )
        elif kind == "trial:allocations" and verb == "ZREM":
            released.add(name)
        elif kind == "leases" and verb == "ZADD" and f"{job}:{rest[-1]}" in train_trials:
            training[job].add(rest[-1])
            most_training[job] = max(most_training[job], len(training[job]))
        elif kind == "leases" and verb == "ZREM":
            training[job].discard(rest[0])
            released.add(f"{job}:{rest[0]}")
    chords = {chord: {"headers": count, "sent_by": sent[chord]} for chord, count in headers.items()}
    return {
        "jobs": sorted(jobs),
        "released": sorted(released),
        "discarded": sorted(discarded),
        "counted": counted,
        "ended": ended,
        "closed": closed,
        "most_training": most_training,
        "most_suspended": most_suspended,
        "attempts": attempts,
        "chords": chords,
    }
