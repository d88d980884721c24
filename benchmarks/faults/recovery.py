"""How trials and workers came back after faults. The evidence's journal must hold only surviving runs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

BROKEN = {"lose_data", "lose_interpreter", "damage_copies"}
HINDERS_SAVING = {"kill_redis", "older_redis", "full_redis", "s3_down", "freeze", "partition", "full_disk"}
_SAVED_WITHIN_SECONDS = 1.5
_PLACED_WITHIN_SECONDS = 0.25
"""A trial that got its slot just before another was requeued starts within this time."""


def of_kind(evidence: Json, *kinds: str) -> list[Json]:
    return [fault for fault in evidence["faults"] if fault["kind"] in kinds]


def trials_of(job: Json) -> list[Json]:
    return [*job["measure_trials"], *job["search_trials"], *job["train_trials"]]


def is_alone(fault: Json, start: float, end: float, evidence: Json) -> bool:
    return not any(f is not fault and f["start"] < end and f["end"] > start for f in evidence["faults"])


def resumptions(evidence: Json) -> Iterator[tuple[str, int, int]]:
    """For each trial of a killed worker or slot: the step that was due in S3, and the one it found."""
    lines = defaultdict(list)
    for line in evidence["journal"]:
        if line["rank"] == 0:
            lines[line["trial"]].append((line["what"], line["attempt"], line["at"], line["step"]))
    first_kills: dict[tuple[str, int], float] = {}  # a worker may be killed soon after one of its slots
    for kill, name, number, attempt in _interrupted(evidence, "kill_worker", "kill_pool_child"):
        if (at := kill["killed_at"]) != first_kills.setdefault((name, number), at):
            continue
        if any(attempt["at"] - 3 < f["end"] and f["start"] < at for f in of_kind(evidence, *HINDERS_SAVING)):
            continue
        due = [step for _, n, t, step in lines[name] if n == number and t < at - _SAVED_WITHIN_SECONDS]
        found = [step for what, n, _, step in lines[name] if n > number and what == "start"]
        if found and max(due, default=0) and not was_replaced(name, attempt, evidence):
            yield name, max(due), found[0]


def was_replaced(name: str, attempt: Json, evidence: Json) -> bool:
    """Whether the checkpoints that an attempt left may have been deleted in a history that Redis lost.

    That takes an attempt of the trial which ended there, while the next surviving one had yet to start.
    """
    following = min(
        (a["at"] for a in evidence["history"]["attempts"][name] if a["at"] > attempt["at"]), default=0
    )
    return any(
        attempt["at"] < fault["killed_at"] < following
        and (name in fault["lost"]["released"] or name in fault["lost"]["attempts"])
        for fault in of_kind(evidence, "older_redis")
    )


def recoveries(evidence: Json) -> Iterator[tuple[float, bool, bool]]:
    """Seconds from a worker's kill until each of its trials ran again, whether the fault came alone, and
    whether only a free slot was lacking when two leases had passed."""
    starts = [line for line in evidence["journal"] if line["what"] == "start"]
    for kill, name, number, attempt in _interrupted(evidence, "kill_worker"):
        if attempt["cause"] == "suspended":  # it had been told so, and is not due to run again
            continue
        at = kill["killed_at"]
        later = (line["at"] for line in starts if line["trial"] == name and line["attempt"] > number)
        again = min(later, default=float("inf"))
        due = at + 2 * evidence["lease"]
        lacked_a_slot = attempt["ended_at"] < due and _is_full(
            evidence, kill["worker"], attempt["ended_at"], due
        )
        yield again - at, is_alone(kill, at, min(again, due), evidence), lacked_a_slot


def _is_full(evidence: Json, dead: str, start: float, end: float) -> bool:
    """Whether the other workers had no slot for a lost trial from `start` to `end`.

    No new search or measure trial may have started then. Meanwhile all slots must be held, but for one that
    a gang has reserved, and for the moments between two attempts.
    """
    trainings = {f"{job['id']}:{trial['id']}" for job in evidence["jobs"] for trial in job["train_trials"]}
    held, workers = 0.0, set()
    for name, attempts in evidence["history"]["attempts"].items():
        if name not in trainings and start + _PLACED_WITHIN_SECONDS < attempts[0]["at"] < end:
            return False
        for attempt in attempts:
            others = [worker for worker in attempt["workers"] if worker != dead]
            workers.update(others)
            held += len(others) * max(min(attempt["ended_at"], end) - max(attempt["at"], start), 0)
    return held / (end - start) > len(workers) * evidence["slots"] - 1.25


def stalls(evidence: Json) -> Iterator[tuple[Json, Json, Json, int | None]]:
    """Each stall of a surviving run: the fault, its line in the journal, its attempt, and the step that the
    same rank then resumed from."""
    hangs = {line["run"]: line for line in evidence["journal"] if line["what"] == "hang"}
    for fault in of_kind(evidence, "stall"):
        if hang := hangs.get(fault["run"]):
            found = (
                line["step"]
                for line in evidence["journal"]
                if (line["trial"], line["rank"]) == (hang["trial"], hang["rank"])
                and line["attempt"] > hang["attempt"]
            )
            attempt = evidence["history"]["attempts"][hang["trial"]][hang["attempt"] - 1]
            yield fault, hang, attempt, next(found, None)


def preemptions(evidence: Json) -> Iterator[tuple[str, Json, int, int | None]]:
    """Each preempted attempt: the trial, its record, the last step that rank 0 saved, and the step that the
    next attempt found."""
    lines = defaultdict(list)
    for line in evidence["journal"]:
        if line["rank"] == 0:
            lines[line["trial"]].append((line["attempt"], line["step"]))
    for name, attempts in evidence["history"]["attempts"].items():
        for number, attempt in enumerate(attempts, 1):
            if attempt["cause"] == "preempted":
                saved = max((step for n, step in lines[name] if n == number), default=0)
                yield name, attempt, saved, next((step for n, step in lines[name] if n > number), None)


def broken_attempts(evidence: Json) -> Iterator[tuple[Json, str, Json]]:
    """The attempts that failed for what a worker lacked, each as the fault, the trial and its record."""
    faults = of_kind(evidence, *BROKEN)
    for name, attempts in evidence["history"]["attempts"].items():
        for attempt in attempts:
            for fault in faults:
                overlaps = fault["start"] <= attempt["ended_at"] and attempt["at"] <= fault["end"]
                if overlaps and fault["missing"] in attempt["reason"]:
                    yield fault, name, attempt


def returns(evidence: Json) -> Iterator[tuple[str, str, float, bool]]:
    """For each mended worker, and each job of which it had failed a search trial: the worker, the job, the
    seconds until it got another or the search started its last, and whether it got one."""
    search = {
        job["id"]: {f"{job['id']}:{trial['id']}" for trial in job["search_trials"]}
        for job in evidence["jobs"]
    }
    failed = {
        (fault["worker"], fault["end"], job)
        for fault, name, _ in broken_attempts(evidence)
        if name in search.get(job := name.partition(":")[0], ())
    }
    for worker, mended, job in sorted(failed):
        attempts = (a for name in search[job] for a in evidence["history"]["attempts"].get(name, []))
        later = [attempt for attempt in attempts if attempt["at"] > mended]
        own = [attempt["at"] for attempt in later if worker in attempt["workers"]]
        last = max((attempt["at"] for attempt in later), default=mended)
        yield worker, job, min(own, default=last) - mended, bool(own)


def _interrupted(evidence: Json, *kinds: str) -> Iterator[tuple[Json, str, int, Json]]:
    """The attempts that such kills ended, each as the kill, the trial, its number and its record."""
    kills = of_kind(evidence, *kinds)
    for name, attempts in evidence["history"]["attempts"].items():
        for number, attempt in enumerate(attempts[:-1], 1):
            for kill in kills:
                is_its = kill["worker"] in attempt["workers"] and kill.get("victim", name) == name
                if is_its and attempt["at"] <= kill["killed_at"] < attempt["ended_at"]:
                    yield kill, name, number, attempt
