"""Judging a run from its evidence alone. It imports nothing of nasq.

The evidence is what `nasq show --json` and `download` gave, Redis's own history, the journal that the
trials wrote, and the list of faults.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import Any

from tests.rules import expected_rounds

Json = dict[str, Any]

_MAY_RESTART_A_TRIAL = {"kill_worker", "kill_pool_child", "freeze", "partition", "full_disk"}
_HINDERS_SAVING = {"kill_redis", "full_redis", "s3_down", "freeze", "partition", "full_disk"}
_SAVED_WITHIN_SECONDS = 1.5


def score(x: int) -> int:
    return x // 4 + x * 37 % 23


def violations(evidence: Json) -> list[str]:
    found = [f"orphan: {process}" for process in evidence["strays"]]
    found += [f"orphan: {process}" for fault in evidence["faults"] for process in fault.get("orphans", [])]
    found += [f"exited by itself: {service}" for service in evidence["exits"]]
    ends = {tuple(line[1:5]) for line in evidence["journal"] if line[0] == "end"}
    for job in evidence["jobs"]:
        problems = [*_of_counting(job, evidence), *_of_trials(job, evidence, ends)]
        found += [f"job {job['id']}: {problem}" for problem in problems]
    found += [
        f"slow: trial {name} had saved step {due}, and resumed from {step}"
        for name, due, step in _resumptions(evidence)
        if step < due
    ]
    lease = evidence["lease"]
    return found + [
        f"slow: a dead worker's trial ran again after {delay / lease:.2f} leases"
        for delay, alone in _recoveries(evidence)
        if alone and delay > 2 * lease
    ]


def figures(evidence: Json) -> Json:
    jobs, lease, history = evidence["jobs"], evidence["lease"], evidence["history"]
    trials = [trial for job in jobs for trial in job["search_trials"] + job["train_trials"]]
    recoveries = list(_recoveries(evidence))

    def in_leases(alone: bool) -> Json:
        delays = [round(delay / lease, 2) for delay, its in recoveries if its == alone]
        return {"trials": len(delays), "median": median(delays or [0]), "most": max(delays, default=0)}

    return {
        "seconds": round(evidence["seconds"]),
        "faults": len(evidence["faults"]),
        "faults by kind": dict(Counter(fault["kind"] for fault in evidence["faults"])),
        "chords cut short": sum(
            _cut_its_chord(fault, history) for fault in evidence["faults"] if "pid" in fault
        ),
        "jobs": len(jobs),
        "trials": dict(Counter(f"{trial['stage']} {trial['state']}" for trial in trials)),
        "attempts after the first": sum(max(trial["attempts"] - 1, 0) for trial in trials),
        "starts from a checkpoint": sum(
            line[0] == "start" and line[6] != "0" for line in evidence["journal"]
        ),
        "checkpoints that were due, and checked": len(list(_resumptions(evidence))),
        "rounds closed by": dict(Counter(str(each["closed_by"]) for job in jobs for each in job["rounds"])),
        "most train leases of a job": max(history["most_training"].values(), default=0),
        "models downloaded": len(evidence["models"]),
        "leases until a dead worker's trial ran again": in_leases(alone=True),
        "the same, with another fault beside it": in_leases(alone=False),
        "attempts that carried on through a Redis restart": _through_restarts(evidence),
    }


def _of_counting(job: Json, evidence: Json) -> Iterator[str]:
    if job["state"] != "succeeded" or job["active"]:
        yield f"stuck or failed: {job['state']}: {job['reason']}"
        return
    history, budget, top_n = evidence["history"], evidence["budget"], evidence["top_n"]
    search = sorted(job["search_trials"], key=lambda trial: trial["completion"] or 0)
    if sorted(trial["params"]["x"] for trial in search) != list(range(budget)):
        yield "an architecture is lost or repeated"
    if [trial["completion"] for trial in search] != list(range(1, budget + 1)):
        yield "the completions are not 1 to the budget"
    for trial in search + job["train_trials"]:
        name = f"{job['id']}:{trial['id']}"
        if (history["ended"].get(name), history["counted"].get(name)) != (1, trial["stage"] == "search"):
            yield f"trial {trial['id']} was not counted once"
    results = [(t["id"], score(t["params"]["x"]) if t["state"] == "succeeded" else None) for t in search]
    expected = expected_rounds(results, evidence["every"], top_n)
    if [(each["after"], each["top"], each["promoted"]) for each in job["rounds"]] != expected:
        yield "the rounds are not the right ones"
    promoted = [(number, source) for number, (_, _, sources) in enumerate(expected, 1) for source in sources]
    if [(trial["round"], trial["search_trial"]) for trial in job["train_trials"]] != promoted:
        yield "the train trials are not the promoted ones"
    for each in job["rounds"]:
        if each["state"] != "closed" or history["closed"].get(f"{job['id']}:{each['number']}") != 1:
            yield f"round {each['number']} was not closed once"
    if history["most_training"].get(job["id"], 0) > top_n:
        yield "more than N train trials held a lease"


def _of_trials(job: Json, evidence: Json, ends: set[tuple[str, ...]]) -> Iterator[str]:
    sources = {trial["search_trial"] for trial in job["train_trials"]}
    for trial in job["search_trials"] + job["train_trials"]:
        name, x, last = f"{job['id']}:{trial['id']}", trial["params"]["x"], trial["attempts"]
        attempts = evidence["history"]["attempts"].get(name, [])
        for attempt, following in pairwise(attempts):
            if not any(
                f["kind"] in _MAY_RESTART_A_TRIAL
                for f in _faults_on(name, attempt, following["at"], evidence)
            ):
                yield f"trial {trial['id']} was restarted on a healthy worker, at {attempt}"
        if trial["state"] != "succeeded" and not (
            attempts and _has_cause_to_fail(trial, name, attempts[-1], evidence)
        ):
            yield f"trial {trial['id']} is {trial['state']} without cause: {trial['reason']}"
        if trial["state"] != "succeeded":
            continue
        if trial["value"] != score(x) or (job["id"], str(trial["id"]), str(last), "0") not in ends:
            yield f"trial {trial['id']} has a result that its last attempt did not give"
        is_kept = trial["stage"] == "train" or trial["id"] in sources
        if is_kept and evidence["models"].get(name) != f"{x} {last}\n":
            yield f"trial {trial['id']} lacks its last attempt's model"


def _has_cause_to_fail(trial: Json, name: str, attempt: Json, evidence: Json) -> bool:
    """It was killed, or it ran out of room just as the disk was freed, so that its worker saw room."""
    if trial["state"] != "failed":
        return False
    ended = datetime.fromisoformat(trial["ended_at"]).timestamp()
    return any(
        (fault["kind"] == "kill_trial" and "SIGKILL" in trial["reason"])
        or (
            fault["kind"] == "full_disk"
            and "write error: No space" in trial["reason"]
            and ended >= fault["end"] - 0.05
        )
        for fault in _faults_on(name, attempt, ended, evidence)
    )


def _faults_on(name: str, attempt: Json, until: float, evidence: Json) -> list[Json]:
    """After a partition heals, TCP can take as long again to notice."""
    return [
        fault
        for fault in evidence["faults"]
        if fault["worker"] in attempt["workers"]
        and fault.get("victim", name) == name
        and fault["start"] <= until
        and fault["end"] + (fault["end"] - fault["start"]) * (fault["kind"] == "partition") >= attempt["at"]
    ]


def _resumptions(evidence: Json) -> Iterator[tuple[str, int, int]]:
    """For each trial of a killed worker or slot: the step that was due in S3, and the one it found."""
    lines = defaultdict(list)
    for what, job, trial, attempt, rank, at, step in evidence["journal"]:
        if rank == "0":
            lines[f"{job}:{trial}"].append((what, int(attempt), float(at), int(step)))
    for kill, name, number, attempt in _interrupted(evidence, {"kill_worker", "kill_pool_child"}):
        at = kill["killed_at"]
        if any(
            f["kind"] in _HINDERS_SAVING and attempt["at"] - 3 < f["end"] and f["start"] < at
            for f in evidence["faults"]
        ):
            continue
        due = [step for _, n, t, step in lines[name] if n == number and t < at - _SAVED_WITHIN_SECONDS]
        found = [step for what, n, _, step in lines[name] if n > number and what == "start"]
        if found and max(due, default=0):
            yield name, max(due), found[0]


def _interrupted(evidence: Json, kinds: set[str]) -> Iterator[tuple[Json, str, int, Json]]:
    """The attempts that such kills ended, each as the kill, the trial, its number and its record."""
    kills = [fault for fault in evidence["faults"] if fault["kind"] in kinds]
    for name, attempts in evidence["history"]["attempts"].items():
        for number, (attempt, following) in enumerate(pairwise(attempts), 1):
            for kill in kills:
                is_its = kill["worker"] in attempt["workers"] and kill.get("victim", name) == name
                if is_its and attempt["at"] <= kill["killed_at"] < following["at"]:
                    yield kill, name, number, attempt


def _recoveries(evidence: Json) -> Iterator[tuple[float, bool]]:
    """Seconds from a worker's kill until each of its trials ran again, and whether the fault came alone."""
    starts = [
        (f"{line[1]}:{line[2]}", int(line[3]), float(line[5]))
        for line in evidence["journal"]
        if line[0] == "start"
    ]
    for kill, name, number, _ in _interrupted(evidence, {"kill_worker"}):
        at = kill["killed_at"]
        again = min((t for its, n, t in starts if its == name and n > number), default=float("inf"))
        last = min(again, at + 2 * evidence["lease"])
        others = [f for f in evidence["faults"] if f is not kill and f["start"] < last and f["end"] > at]
        yield again - at, not others


def _cut_its_chord(fault: Json, history: Json) -> bool:
    """Whether the coordinator died with some of the chord's header unsent."""
    job, number = re.findall(r"([0-9a-f]{10})[:-]round[:-](\d+)", fault["key"])[0]
    chord = history["chords"][f"{job}-round-{number}-1"]
    return bool(sum(str(fault["pid"]) in origin for origin in chord["sent_by"]) < chord["headers"])


def _through_restarts(evidence: Json) -> int:
    times = {tuple(line[:5]): float(line[5]) for line in evidence["journal"]}
    last = {
        (job["id"], str(t["id"]), str(t["attempts"]), "0")
        for job in evidence["jobs"]
        for t in job["search_trials"] + job["train_trials"]
    }
    kills = [fault["killed_at"] for fault in evidence["faults"] if fault["kind"] == "kill_redis"]
    return sum(
        times.get(("start", *each), 1e18) < at < times.get(("end", *each), 0) for each in last for at in kills
    )
