"""Judging a run from its evidence alone. It imports nothing of nasq.

The evidence is what `nasq show --json` and `download` gave, Redis's own history, the journal that the
trials wrote, and the list of faults. A fault that took Redis back to an older copy has the history that was
lost. Jobs are judged on the history that survives.
"""

from collections.abc import Iterator
from typing import Any

from benchmarks.faults import recovery, suspensions
from benchmarks.faults.journal import is_of, surviving
from benchmarks.faults.recovery import BROKEN, of_kind, trials_of
from tests.support.rules import expected_rounds

Json = dict[str, Any]

_MAY_RESTART_A_TRIAL = {"kill_worker", "kill_pool_child", "freeze", "partition", "full_disk"}
_LONGEST_BAR_IN_LEASES = 20


def score(x: int) -> int:
    return x // 4 + x * 37 % 23


def size(x: int) -> int:
    return x % 5


def violations(evidence: Json) -> list[str]:
    found = [f"orphan: {process}" for process in evidence["strays"]]
    found += [f"orphan: {process}" for fault in evidence["faults"] for process in fault.get("orphans", [])]
    found += [f"exited by itself: {service}" for service in evidence["exits"]]
    found += [f"a slot of worker {worker} is still booked" for worker in evidence["booked"]]
    lines = surviving(evidence["journal"], evidence["history"]["attempts"])
    found += _of_lost_history(evidence, {line["run"] for line in lines})
    evidence = evidence | {"journal": lines}
    ends = {
        (line["trial"], line["attempt"], line["architecture"]): line["run"]
        for line in lines
        if line["what"] == "end" and line["rank"] == 0
    }
    for job in evidence["jobs"]:
        problems = [*_of_counting(job, evidence), *_of_trials(job, evidence, ends)]
        found += [f"job {job['id']}: {problem}" for problem in problems]
    checks = (_of_kills, _of_broken_workers, _of_stalls, _of_pauses, _of_preemptions, suspensions.violations)
    return found + [problem for check in checks for problem in check(evidence)]


def _of_lost_history(evidence: Json, surviving_runs: set[str]) -> Iterator[str]:
    """These hold for every run, also those that Redis has forgotten."""
    faults = of_kind(evidence, "older_redis")
    if set(evidence["history"]["jobs"]) != {job["id"] for job in evidence["jobs"]}:
        yield "the jobs in Redis are not those that were submitted before its copies"
    for line in (line for line in evidence["journal"] if line["what"] == "start"):
        name = line["trial"]
        if line["saved_by"] not in ("nobody", line["architecture"]):
            yield f"trial {name}, {line['architecture']}, started from the checkpoint of {line['saved_by']}"
        lost = (attempt for fault in faults for attempt in fault["lost"]["attempts"].get(name, []))
        if line["run"] not in surviving_runs and not any(is_of(line, attempt) for attempt in lost):
            yield f"trial {name} ran on {line['worker']} without a lease"


def _of_kills(evidence: Json) -> Iterator[str]:
    for name, due, step in recovery.resumptions(evidence):
        if step < due:
            yield f"slow: trial {name} had saved step {due}, and resumed from {step}"
    for delay, alone, lacked_a_slot in recovery.recoveries(evidence):
        if alone and not lacked_a_slot and delay > 2 * evidence["lease"]:
            yield f"slow: a dead worker's trial ran again after {delay / evidence['lease']:.2f} leases"


def _of_broken_workers(evidence: Json) -> Iterator[str]:
    for fault, name, attempt in recovery.broken_attempts(evidence):
        if attempt["charged"]:
            yield f"trial {name} used up an attempt on the broken worker {fault['worker']}"
    for fault in of_kind(evidence, "damage_copies"):
        yield from (f"{file} was not fetched again" for file in fault["unmended"])
    for worker, job, seconds, _ in recovery.returns(evidence):
        if seconds > _LONGEST_BAR_IN_LEASES * evidence["lease"]:
            yield f"the mended worker {worker} got no trial of job {job} for {seconds:.0f} s"


def _of_stalls(evidence: Json) -> Iterator[str]:
    for fault in of_kind(evidence, "stall"):
        if not fault["stopped_at"]:
            yield f"the stalled trial {fault['victim']} was not stopped"
    timeout = evidence["stall_timeout"]
    for fault, hang, attempt, step in recovery.stalls(evidence):
        name, silence = hang["trial"], (fault["stopped_at"] or fault["end"]) - hang["at"]
        if attempt["cause"] in ("suspended", "pruned"):  # the step before its hang was judged
            continue
        is_stopped = attempt["cause"] in ("stalled", "preempted")  # a preemption needs a cause of its own
        has_broken_rank = any(attempt is each for _, _, each in recovery.broken_attempts(evidence))
        if (
            not is_stopped
            and not has_broken_rank
            and not _was_released_in_lost_history(name, attempt, evidence)
        ):
            yield f"the stalled trial {name} ended as {attempt['cause']}: {attempt['reason']}"
        if step != hang["step"] and not recovery.was_replaced(name, attempt, evidence):
            yield f"the stalled trial {name} had saved step {hang['step']}, and resumed from {step}"
        is_timely = timeout - 0.5 < silence < timeout + evidence["lease"]
        if not is_timely and recovery.is_alone(fault, hang["at"] - evidence["lease"], fault["end"], evidence):
            yield f"slow: the stalled trial {name} was stopped after {silence:.1f} s"


def _of_pauses(evidence: Json) -> Iterator[str]:
    for fault in of_kind(evidence, "pause_job"):
        for name, attempts in evidence["history"]["attempts"].items():
            starts = (
                fault["paused_at"] < attempt["at"] < fault["resumed_at"] - 0.001 for attempt in attempts
            )
            if name.startswith(fault["job"]) and any(starts):
                yield f"trial {name} started while its job was paused"


def _of_preemptions(evidence: Json) -> Iterator[str]:
    for name, attempt, saved, found in recovery.preemptions(evidence):
        if attempt["charged"]:
            yield f"trial {name} used up an attempt by being preempted"
        if found is not None and found < saved and not recovery.was_replaced(name, attempt, evidence):
            yield f"the preempted trial {name} had saved step {saved}, and resumed from {found}"


def _of_architectures(job: Json, evidence: Json) -> Iterator[str]:
    """The grid counts upwards. Measuring runs ahead, so a few that fit may be left without a search trial."""
    searched = sorted(trial["params"]["x"] for trial in job["search_trials"])
    proposed = sorted(trial["params"]["x"] for trial in job["measure_trials"]) or searched
    if proposed != list(range(len(proposed))) or len(set(searched)) != job["budget"]:
        yield "an architecture is lost or repeated"
    if job["measure_trials"]:
        fitting = {t["params"]["x"] for t in job["measure_trials"] if t["state"] == "succeeded"}
        if not fitting.issuperset(searched) or any(size(x) > evidence["largest_size"] for x in fitting):
            yield "an architecture was searched without a measurement that fits"
        if len(fitting.difference(searched)) > evidence["parallel"]:
            yield "measured architectures were left without a search trial"
        if any(t["metrics"].get("size") != size(t["params"]["x"]) for t in trials_of(job) if t["value"]):
            yield "a trial lacks its architecture's measurement"


def _of_counting(job: Json, evidence: Json) -> Iterator[str]:
    if job["state"] != "succeeded" or job["active"]:
        yield f"stuck or failed: {job['state']}: {job['reason']}"
        return
    history, budget, top_n = evidence["history"], job["budget"], evidence["top_n"]
    search = sorted(job["search_trials"], key=lambda trial: trial["completion"] or 0)
    yield from _of_architectures(job, evidence)
    if [trial["completion"] for trial in search] != list(range(1, budget + 1)):
        yield "the completions are not 1 to the budget"
    for trial in trials_of(job):
        name = f"{job['id']}:{trial['id']}"
        if (history["ended"].get(name), history["counted"].get(name)) != (1, trial["stage"] == "search"):
            yield f"trial {trial['id']} was not counted once"
    results = [(t["id"], score(t["params"]["x"]) if t["state"] == "succeeded" else None) for t in search]
    failed = {trial["search_trial"] for trial in job["train_trials"] if trial["state"] == "failed"}
    if failed:
        yield from _of_runners_up(job, results, failed, evidence)
    else:
        yield from _of_rounds(job, results, evidence)
    for each in job["rounds"]:
        if each["state"] != "closed" or history["closed"].get(f"{job['id']}:{each['number']}") != 1:
            yield f"round {each['number']} was not closed once"
    if history["most_training"].get(job["id"], 0) > top_n + len(failed):  # runners-up are beside the rounds
        yield "more than N train trials held a lease"


def _of_rounds(job: Json, results: list[tuple[int, float | None]], evidence: Json) -> Iterator[str]:
    expected = expected_rounds(results, evidence["every"], evidence["top_n"])
    if [(each["after"], each["top"], each["promoted"]) for each in job["rounds"]] != expected:
        yield "the rounds are not the right ones"
    promoted = [(number, source) for number, (_, _, sources) in enumerate(expected, 1) for source in sources]
    if [(trial["round"], trial["search_trial"]) for trial in job["train_trials"]] != promoted:
        yield "the train trials are not the promoted ones"


def _of_runners_up(
    job: Json, results: list[tuple[int, float | None]], failed: set[int], evidence: Json
) -> Iterator[str]:
    """Check the rounds of a job in which the trainings of the `failed` search trials have had no success.

    A round may have been decided before or after such a failure.
    """

    def rounds_without(left_out: set[int]) -> list[tuple[int, list[int]]]:
        kept = [(id, None if id in left_out else value) for id, value in results]
        return [(after, top) for after, top, _ in expected_rounds(kept, evidence["every"], evidence["top_n"])]

    final = rounds_without(failed)
    if [each["after"] for each in job["rounds"]] != [after for after, _ in final] or any(
        (each["after"], each["top"]) not in rounds_without(failed - set(each["top"]))
        for each in job["rounds"]
    ):
        yield "the rounds are not the right ones"
    trained = [trial["search_trial"] for trial in job["train_trials"]]
    if len(trained) != len(set(trained)) or not set(final[-1][1]) <= set(trained):
        yield "the train trials are not the promoted ones"


def _of_trials(job: Json, evidence: Json, ends: dict[tuple[str, int, str], str]) -> Iterator[str]:
    # A runner-up, which has no round, may have lost its search trial's files before it was promoted.
    sources = {trial["search_trial"] for trial in job["train_trials"] if trial["round"]}
    for trial in trials_of(job):
        name, x, last = f"{job['id']}:{trial['id']}", trial["params"]["x"], trial["attempts"]
        attempts = evidence["history"]["attempts"].get(name, [])
        for attempt in attempts[:-1]:
            if not _has_cause_to_restart(name, attempt, evidence):
                yield f"trial {trial['id']} was restarted on a healthy worker, at {attempt}"
        is_measure = trial["stage"] == "measure"
        if is_measure and _is_rejected_or_left_over(trial, job, evidence):
            continue
        is_stopped = trial["state"] == "stopped" and job["id"] in evidence["suspending"]
        if is_stopped and attempts[-1]["cause"] in ("suspended", "pruned"):
            continue
        if trial["state"] != "succeeded" and not (
            attempts and _has_cause_to_fail(trial, name, attempts[-1], evidence)
        ):
            yield f"trial {trial['id']} is {trial['state']} without cause: {trial['reason']}"
        if trial["state"] != "succeeded":
            continue
        architecture = f"{trial['stage']}-{x}"
        run, model = ends.get((name, last, architecture)), evidence["models"].get(name)
        expected = size(x) if is_measure else score(x)
        if (trial["metrics"].get("size") if is_measure else trial["value"]) != expected or not run:
            yield f"trial {trial['id']} has a result that its last attempt did not give"
        is_kept = trial["stage"] == "train" or trial["id"] in sources
        is_gone = model is None and attempts and _was_discarded_in_lost_history(name, attempts[-1], evidence)
        if is_kept and model != f"{architecture} {run}\n" and not is_gone:
            yield f"trial {trial['id']} lacks its last attempt's model"


def _is_rejected_or_left_over(trial: Json, job: Json, evidence: Json) -> bool:
    """A measure trial is cancelled once the search has all of its trials."""
    if trial["state"] == "cancelled":
        return bool(trial["params"]["x"] >= job["budget"] == len(job["search_trials"]))
    return bool(trial["state"] == "infeasible" and size(trial["params"]["x"]) > evidence["largest_size"])


def _has_cause_to_restart(name: str, attempt: Json, evidence: Json) -> bool:
    if attempt["cause"] == "suspended":
        return True
    if attempt["cause"] == "preempted":
        return any(
            not name.startswith(fault["job"])
            and attempt["at"] <= fault["end"]
            and fault["start"] <= attempt["ended_at"]
            for fault in of_kind(evidence, "raise_priority")
        )
    return _was_released_in_lost_history(name, attempt, evidence) or any(
        fault["kind"] in _MAY_RESTART_A_TRIAL
        or (fault["kind"] == "kill_trial" and "SIGKILL" in attempt["reason"])
        or (fault["kind"] == "stall" and attempt["cause"] == "stalled")
        or (fault["kind"] in BROKEN and fault["missing"] in attempt["reason"])
        for fault in _faults_on(name, attempt, evidence)
    )


def _was_released_in_lost_history(name: str, attempt: Json, evidence: Json) -> bool:
    """Whether its lease expired because it was running in a copy of Redis, and had since been given up."""
    return attempt["cause"] == "worker_lost" and any(
        attempt["at"] < fault["killed_at"] < attempt["ended_at"] and name in fault["lost"]["released"]
        for fault in of_kind(evidence, "older_redis")
    )


def _was_discarded_in_lost_history(name: str, attempt: Json, evidence: Json) -> bool:
    """Whether the files of this attempt, which a copy of Redis still names, had since been given up."""
    return any(
        attempt["at"] < fault["killed_at"] and name in fault["lost"]["discarded"]
        for fault in of_kind(evidence, "older_redis")
    )


def _has_cause_to_fail(trial: Json, name: str, attempt: Json, evidence: Json) -> bool:
    """It was killed, or it ran out of room just as the disk was freed, so that its worker saw room."""
    if trial["state"] != "failed":
        return False
    return any(
        (fault["kind"] == "kill_trial" and "SIGKILL" in trial["reason"])
        or (
            fault["kind"] == "full_disk"
            and "write error: No space" in trial["reason"]
            and attempt["ended_at"] >= fault["end"] - 0.05
        )
        for fault in _faults_on(name, attempt, evidence)
    )


def _faults_on(name: str, attempt: Json, evidence: Json) -> list[Json]:
    """After a partition heals, TCP can take as long again to notice."""
    return [
        fault
        for fault in evidence["faults"]
        if fault["worker"] in attempt["workers"]
        and fault.get("victim", name) == name
        and fault["start"] <= attempt["ended_at"]
        and fault["end"] + (fault["end"] - fault["start"]) * (fault["kind"] == "partition") >= attempt["at"]
    ]
