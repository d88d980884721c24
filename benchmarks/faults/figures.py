"""What a run measured, from the same evidence that the checker judges."""

import re
from collections import Counter
from collections.abc import Iterable
from statistics import median
from typing import Any

from benchmarks.faults import recovery, suspensions
from benchmarks.faults.journal import surviving

Json = dict[str, Any]


def figures(evidence: Json) -> Json:
    jobs, lease, history = evidence["jobs"], evidence["lease"], evidence["history"]
    trials = [trial for job in jobs for trial in recovery.trials_of(job)]
    losses = _losses(evidence)
    evidence = evidence | {"journal": surviving(evidence["journal"], history["attempts"])}
    recoveries, stalls = list(recovery.recoveries(evidence)), list(recovery.stalls(evidence))
    preemptions = list(recovery.preemptions(evidence))

    def in_leases(seconds: Iterable[float]) -> Json:
        delays = [round(delay / lease, 2) for delay in seconds]
        return {"cases": len(delays), "median": median(delays or [0]), "most": max(delays, default=0)}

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
            line["what"] == "start" and line["step"] > 0 for line in evidence["journal"]
        ),
        "checkpoints that were due, and checked": len(list(recovery.resumptions(evidence))),
        "rounds closed by": dict(Counter(str(each["closed_by"]) for job in jobs for each in job["rounds"])),
        "most train leases of a job": max(history["most_training"].values(), default=0),
        "models downloaded": len(evidence["models"]),
        "leases until a dead worker's trial ran again": in_leases(d for d, alone, _ in recoveries if alone),
        "the same, with another fault beside it": in_leases(d for d, alone, _ in recoveries if not alone),
        "attempts that carried on through a Redis restart": _through_restarts(evidence),
        "attempts that a broken worker failed": len(list(recovery.broken_attempts(evidence))),
        "leases until a mended worker got a trial of the same job": in_leases(
            seconds for _, _, seconds, got_one in recovery.returns(evidence) if got_one
        ),
        "leases until a stalled trial was stopped": in_leases(
            fault["stopped_at"] - hang["at"] for fault, hang, _, _ in stalls if fault["stopped_at"]
        ),
        "stalled trials that resumed from their last step": sum(
            step == hang["step"] for _, hang, _, step in stalls
        ),
        "preempted attempts": len(preemptions),
        "of those, resumed from a checkpoint": sum(bool(found) for *_, found in preemptions),
        "suspensions": len(list(suspensions.suspensions(evidence))),
        "of those, continued": len(list(suspensions.continuations(evidence))),
        "most suspended trials of a job": max(history["most_suspended"].values(), default=0),
        "trials with checkpoints at the end, by state": dict(
            Counter(
                trial["state"]
                for job in jobs
                for trial in recovery.trials_of(job)
                if f"{job['id']}:{trial['id']}" in evidence["with_files"]
            )
        ),
        "lost with older copies of Redis": losses,
    }


def _losses(evidence: Json) -> Json:
    lost = [fault["lost"] for fault in recovery.of_kind(evidence, "older_redis")]
    kept = {
        f"{job['id']}:{trial}"
        for job in evidence["jobs"]
        for each in job["train_trials"]
        if each["state"] == "succeeded"
        for trial in (each["id"], each["search_trial"])
    }
    ids = Counter(
        trial for trial, _ in {(each["trial"], each["architecture"]) for each in evidence["journal"]}
    )
    return {
        "jobs": len({job for each in lost for job in each["jobs"]} - set(evidence["history"]["jobs"])),
        "attempts": sum(len(attempts) for each in lost for attempts in each["attempts"].values()),
        "completions": sum(sum(each["counted"].values()) for each in lost),
        "closed rounds": sum(sum(each["closed"].values()) for each in lost),
        "models": len(kept - set(evidence["models"])),
        "trial ids that ran as two architectures": sum(count > 1 for count in ids.values()),
    }


def _cut_its_chord(fault: Json, history: Json) -> bool:
    """Whether the coordinator died with some of the chord's header unsent."""
    job, number = re.findall(r"([0-9a-f]{10})[:-]round[:-](\d+)", fault["key"])[0]
    chord = history["chords"][f"{job}-round-{number}-1"]
    return bool(sum(str(fault["pid"]) in origin for origin in chord["sent_by"]) < chord["headers"])


def _through_restarts(evidence: Json) -> int:
    times = {(e["what"], e["trial"], e["attempt"], e["rank"]): e["at"] for e in evidence["journal"]}
    last = {
        (f"{job['id']}:{t['id']}", t["attempts"], 0)
        for job in evidence["jobs"]
        for t in recovery.trials_of(job)
    }
    kills = [fault["killed_at"] for fault in evidence["faults"] if fault["kind"] == "kill_redis"]
    return sum(
        times.get(("start", *each), 1e18) < at < times.get(("end", *each), 0) for each in last for at in kills
    )
