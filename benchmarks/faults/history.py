"""What happened in Redis, read from its append-only file. That holds every write in order, across kills."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hiredis

_ENDED = {"succeeded", "stopped", "infeasible", "failed", "cancelled"}


def commands(folder: Path) -> Iterator[list[str]]:
    reader = hiredis.Reader(encoding="latin-1")
    for path in sorted(folder.glob("appendonlydir/*.incr.aof")):
        with path.open("rb") as file:
            while data := file.read(1 << 20):
                reader.feed(data)
                while command := reader.gets():
                    yield command


def history(folder: Path) -> dict[str, Any]:
    """Trials are named `JOB:TRIAL`, and rounds `JOB:ROUND`."""
    counted, ended, closed, most_training, headers = (Counter[str]() for _ in range(5))
    attempts: dict[str, list[dict[str, Any]]] = defaultdict(list)
    sent: dict[str, list[str]] = defaultdict(list)
    training: dict[str, set[str]] = defaultdict(set)
    train_trials, now = set(), 0.0
    for verb, key, *rest in (command for command in commands(folder) if len(command) > 2):
        verb = verb.upper()
        if verb == "LPUSH" and key.startswith("nasq.") and (about := json.loads(rest[0])["headers"])["group"]:
            sent[about["group"]].append(about["origin"])
        if not (found := re.fullmatch(r"nasq:job:(\w+)(?::(trial|round|leases):?(\d*))?", key)):
            continue
        job, kind, name = found[1], found[2], f"{found[1]}:{found[3]}"
        fields = dict(zip(rest[::2], rest[1::2], strict=True)) if verb == "HSET" else {}
        if kind is None:
            now = (
                float(fields.get("search_last_start") or fields.get("train_last_start") or now * 1000) / 1000
            )
        elif kind == "round":
            closed[name] += fields.get("state") == "closed"
        elif kind == "trial":
            counted[name] += "completion" in fields
            ended[name] += fields.get("state") in _ENDED
            headers.update([fields["chord"]] if "chord" in fields else [])
            if fields.get("stage") == "train":
                train_trials.add(name)
            if fields.get("state") == "running":
                attempts[name].append(
                    {"at": now, "workers": json.loads(fields.get("workers", "0")) or [fields["worker"]]}
                )
        elif verb == "ZADD" and f"{job}:{rest[-1]}" in train_trials:
            training[job].add(rest[-1])
            most_training[job] = max(most_training[job], len(training[job]))
        elif verb == "ZREM":
            training[job].discard(rest[0])
    chords = {chord: {"headers": count, "sent_by": sent[chord]} for chord, count in headers.items()}
    return {
        "counted": counted,
        "ended": ended,
        "closed": closed,
        "most_training": most_training,
        "attempts": attempts,
        "chords": chords,
    }
