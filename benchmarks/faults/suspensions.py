"""The checks of jobs that suspend trials. The evidence's journal must hold only surviving runs."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from benchmarks.faults import recovery

Json = dict[str, Any]

_SUSPENDED_PER_PARALLEL = 4


def violations(evidence: Json) -> Iterator[str]:
    if not any(suspensions(evidence)):
        yield "no trial was suspended"
    for job in evidence["jobs"]:
        yield from (f"job {job['id']}: {problem}" for problem in _of_job(job, evidence))
    for name, attempt, saved, found in continuations(evidence):
        if found < saved and _is_undisturbed(name, attempt, evidence):
            yield f"the suspended trial {name} had saved step {saved}, and continued from {found}"
    for name, _, attempt in suspensions(evidence):
        if attempt["charged"]:
            yield f"trial {name} used up an attempt by being suspended"


def suspensions(evidence: Json) -> Iterator[tuple[str, int, Json]]:
    """Each attempt that ended in a suspension: the trial, its number and its record."""
    for name, attempts in evidence["history"]["attempts"].items():
        for number, attempt in enumerate(attempts, 1):
            if attempt["cause"] == "suspended":
                yield name, number, attempt


def continuations(evidence: Json) -> Iterator[tuple[str, Json, int, int]]:
    """Each suspension after which the trial ran again: the trial, the attempt's record, the last step that
    it saved, and the step that the next run found."""
    lines = defaultdict(list)
    for line in evidence["journal"]:
        lines[line["trial"]].append((line["attempt"], line["step"]))
    for name, number, attempt in suspensions(evidence):
        found = [step for each, step in lines[name] if each > number]
        if found:
            saved = max((step for each, step in lines[name] if each == number), default=0)
            yield name, attempt, saved, found[0]


def _is_undisturbed(name: str, attempt: Json, evidence: Json) -> bool:
    """Whether nothing can have kept the attempt from storing its files, or have deleted them since."""
    for fault in evidence["faults"]:
        may_hinder = fault["worker"] in attempt["workers"] or fault["kind"] in recovery.HINDERS_SAVING
        if may_hinder and fault["start"] <= attempt["ended_at"] and attempt["at"] - 3 < fault["end"]:
            return False
    return not recovery.was_replaced(name, attempt, evidence)


def _of_job(job: Json, evidence: Json) -> Iterator[str]:
    history, parallel = evidence["history"], evidence["parallel"]
    if any(fault["job"] == job["id"] for fault in recovery.of_kind(evidence, "raise_priority")):
        parallel *= 2
    bound = _SUSPENDED_PER_PARALLEL * parallel
    if not job["active"] and (job["suspended"] or any(each["suspended"] for each in job["search_trials"])):
        yield "it has ended with a suspended trial"
    if history["most_suspended"].get(job["id"], 0) > bound:
        yield "more trials were suspended than the bound allows"
    stopped = {f"{job['id']}:{trial['id']}" for trial in job["search_trials"] if trial["state"] == "stopped"}
    if not stopped.issubset(history["discarded"]):
        yield "a stopped trial's files were not given up"
    if len(stopped.intersection(evidence["with_files"])) > bound:
        yield "more stopped trials have files than the bound allows"
