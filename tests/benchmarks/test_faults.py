"""The fault benchmark in its short form, and that its checker can fail."""

import copy
import json
import subprocess
import sys

import pytest

from benchmarks.faults import recovery, suspensions
from benchmarks.faults.checker import violations
from benchmarks.faults.journal import surviving
from benchmarks.faults.kinds import OF_A_WORKER, OF_THE_FLEET
from tests.harness import ROOT, installed

pytestmark = pytest.mark.system


@pytest.fixture(scope="module")
def evidence(tmp_path_factory):
    installed("weed")
    if subprocess.run(["sh", "-c", "unshare --net ip link"], capture_output=True).returncode:
        pytest.skip("network namespaces need root and iproute2")
    folder = tmp_path_factory.mktemp("faults") / "run"
    options = ["--faults=1", "--trials=1", "--budget=100", "--together=0.6", f"--keep={folder}"]
    run = subprocess.run([sys.executable, "-m", "benchmarks.faults", *options], cwd=ROOT, capture_output=True)
    assert (folder / "evidence.json").exists(), run.stderr.decode()
    return json.loads((folder / "evidence.json").read_text())


def untimed(evidence):
    return [each for each in violations(evidence) if not each.startswith("slow: ")]


@pytest.mark.timeout(600)
def test_every_kind_of_fault_leaves_the_guarantees_whole(evidence):
    assert {fault["kind"] for fault in evidence["faults"]} == {k.__name__ for k in OF_A_WORKER + OF_THE_FLEET}
    assert untimed(evidence) == []


def bump(counts):
    counts[next(name for name, count in counts.items() if count)] += 1


def start(evidence):
    return next(line for line in evidence["journal"] if line["what"] == "start")


def forget(evidence, *kinds):
    evidence["faults"] = [fault for fault in evidence["faults"] if fault["kind"] not in kinds]


def only(evidence, *kinds):
    return recovery.of_kind(evidence, *kinds)[0]


def broken(evidence):
    """The trial's name and the record of an attempt that a broken worker failed."""
    return next(recovery.broken_attempts(evidence))[1:]


def fail_on_broken_worker(evidence):
    name, attempt = broken(evidence)
    evidence["history"]["attempts"][name] = [attempt]
    for job in evidence["jobs"]:
        for trial in recovery.trials_of(job):
            if name == f"{job['id']}:{trial['id']}":
                trial.update(state="failed", reason=attempt["reason"])


def bar_for_good(evidence):
    """A worker fails a job's first trial, is mended, and gets nothing of a job that goes on for long."""
    attempts, job = evidence["history"]["attempts"], evidence["jobs"][0]["id"]
    first = attempts[f"{job}:1"][0]
    first["reason"] = "no data"
    times = {"start": first["at"], "end": first["at"]}
    evidence["faults"].append({"kind": "lose_data", "worker": "w4", "missing": "no data", **times})
    attempts[f"{job}:2"][-1]["at"] = first["at"] + 21 * evidence["lease"]


def stalled(evidence):
    """The journal's line and the record of an attempt that stalled."""
    forget(evidence, "older_redis")
    return next(recovery.stalls(evidence))[1:3]


def preempt(evidence, **changes):
    """Say that an attempt which saved a step was preempted, and that the next started from nothing."""
    forget(evidence, "older_redis", "raise_priority")
    attempts = evidence["history"]["attempts"]
    line = next(
        line
        for line in surviving(evidence["journal"], attempts)
        if (line["what"], line["rank"], len(attempts[line["trial"]])) == ("saved", 0, 1)
    )
    own = attempts[line["trial"]]
    own.insert(0, own[0] | {"cause": "preempted"} | changes)
    evidence["journal"].append(line | {"what": "start", "attempt": 2, "step": 0, "run": "next"})


def measured(evidence, state):
    return next(t for job in evidence["jobs"] for t in job["measure_trials"] if t["state"] == state)


def suspending(evidence):
    return next(job for job in evidence["jobs"] if job["id"] in evidence["suspending"])


def never_suspend(evidence):
    for _, _, attempt in list(suspensions.suspensions(evidence)):
        attempt["cause"] = "pruned"


def continue_from_nothing(evidence):
    name, number, _ = next(suspensions.suspensions(evidence))
    evidence["faults"].clear()
    attempts = evidence["history"]["attempts"][name]
    attempts[number:] = [attempts[number - 1]]
    line = next(each for each in evidence["journal"] if (each["trial"], each["attempt"]) == (name, number))
    line = line | {"what": "start", "at": attempts[-1]["at"], "worker": attempts[-1]["workers"][0]}
    evidence["journal"] = [line | {"step": 3}, line | {"attempt": number + 1, "step": 0, "run": "next"}]


def keep_stopped_trials_files(evidence):
    job = suspending(evidence)
    evidence["with_files"] = [f"{job['id']}:{trial['id']}" for trial in job["search_trials"]]
    evidence["parallel"] = 0


def take_model_of_another_run(evidence):
    name, model = next(iter(evidence["models"].items()))
    evidence["models"][name] = f"{model.split()[0]} 1-1.0\n"


@pytest.mark.parametrize(
    ("spoil", "found"),
    [
        (lambda e: e["jobs"][0].update(state="running"), "stuck"),
        (lambda e: e["jobs"][0]["search_trials"].pop(0), "lost or repeated"),
        (lambda e: bump(e["history"]["counted"]), "not counted once"),
        (lambda e: bump(e["history"]["closed"]), "not closed once"),
        (lambda e: e["jobs"][0]["rounds"][0]["top"].reverse(), "not the right ones"),
        (lambda e: e["history"]["most_training"].update({e["jobs"][0]["id"]: 4}), "more than N"),
        (lambda e: e["jobs"][0]["train_trials"][0].update(state="cancelled"), "without cause"),
        (lambda e: e["strays"].append("sleep"), "orphan"),
        (lambda e: e["faults"].clear(), "restarted on a healthy worker"),
        (lambda e: e["journal"].clear(), "its last attempt did not give"),
        (lambda e: e["models"].clear(), "lacks its last attempt's model"),
        (lambda e: e["booked"].append("w1"), "still booked"),
        (fail_on_broken_worker, "is failed without cause"),
        (lambda e: broken(e)[1].update(charged=True), "used up an attempt on the broken worker"),
        (bar_for_good, "the mended worker w4 got no trial"),
        (lambda e: only(e, "stall").update(stopped_at=None), "was not stopped"),
        (lambda e: stalled(e)[1].update(cause="timeout"), "ended as timeout"),
        (lambda e: stalled(e)[0].update(step=9), "had saved step 9, and resumed from"),
        (lambda e: start(e).update(saved_by="search-999"), "started from the checkpoint of search-999"),
        (lambda e: only(e, "older_redis")["lost"]["attempts"].clear(), "without a lease"),
        (lambda e: e["history"]["jobs"].extend(only(e, "older_redis")["lost"]["jobs"]), "the jobs in Redis"),
        (lambda e: only(e, "pause_job").update(paused_at=0), "started while its job was paused"),
        (lambda e: preempt(e, charged=True), "used up an attempt by being preempted"),
        (preempt, "and resumed from 0"),
        (lambda e: measured(e, "succeeded").update(state="infeasible"), "without a measurement that fits"),
        (lambda e: measured(e, "infeasible").update(state="cancelled"), "is cancelled without cause"),
        (
            lambda e: e["jobs"][2]["train_trials"][0]["metrics"].clear(),
            "lacks its architecture's measurement",
        ),
        (lambda e: e.update(parallel=-1), "left without a search trial"),
        (take_model_of_another_run, "lacks its last attempt's model"),
        (never_suspend, "no trial was suspended"),
        (continue_from_nothing, "had saved step 3, and continued from 0"),
        (lambda e: next(suspensions.suspensions(e))[2].update(charged=True), "by being suspended"),
        (lambda e: suspending(e)["search_trials"][0].update(suspended=True), "ended with a suspended trial"),
        (
            lambda e: e["history"]["most_suspended"].update({suspending(e)["id"]: 49}),
            "more trials were suspended",
        ),
        (lambda e: e["history"]["discarded"].clear(), "files were not given up"),
        (keep_stopped_trials_files, "more stopped trials have files"),
    ],
)
def test_the_checker_notices(evidence, spoil, found):
    spoil(spoilt := copy.deepcopy(evidence))
    assert any(found in violation for violation in untimed(spoilt))


def test_the_checker_notices_a_stall_that_is_stopped_late(evidence):
    spoilt = copy.deepcopy(evidence)
    spoilt["faults"] = [fault := only(spoilt, "stall")]
    fault["stopped_at"] += spoilt["lease"] + 1
    assert any("was stopped after" in violation for violation in violations(spoilt))


def quiet_trial(evidence):
    """Leave no fault but an older copy of Redis, and pick a promoted trial that succeeded at once.

    Return the fault, the trial's name and its attempts. The fault has lost nothing of it, and struck just
    after it started.
    """
    evidence["faults"] = [fault := only(evidence, "older_redis")]
    attempts = evidence["history"]["attempts"]
    name = next(name for name in evidence["models"] if len(attempts[name]) == 1)
    fault["killed_at"] = attempts[name][0]["at"] + 0.001
    fault["lost"].update(released=[], discarded=[])
    return fault, name, attempts[name]


def is_reported(evidence, name, text):
    job, trial = name.split(":")
    return any(each.startswith(f"job {job}: trial {trial} {text}") for each in violations(evidence))


def test_only_a_model_that_the_lost_history_deleted_may_be_gone(evidence):
    fault, name, _ = quiet_trial(spoilt := copy.deepcopy(evidence))
    del spoilt["models"][name]
    assert is_reported(spoilt, name, "lacks")
    fault["lost"]["discarded"].append(name)
    assert not is_reported(spoilt, name, "lacks")
    fault["killed_at"] -= 1  # so the model is from after the loss
    assert is_reported(spoilt, name, "lacks")


def test_only_a_lease_that_the_lost_history_released_may_expire(evidence):
    fault, name, attempts = quiet_trial(spoilt := copy.deepcopy(evidence))
    attempts.insert(0, attempts[0] | {"cause": "worker_lost"})
    assert is_reported(spoilt, name, "was restarted")
    fault["lost"]["released"].append(name)
    assert not is_reported(spoilt, name, "was restarted")
    fault["killed_at"] -= 1  # so the attempt is from after the loss
    assert is_reported(spoilt, name, "was restarted")


@pytest.mark.parametrize(
    ("fault", "end"),
    [
        ({"kind": "lose_data", "missing": "w1-data"}, {"reason": "w1-data: No such file or directory"}),
        ({"kind": "kill_trial"}, {"reason": "killed by SIGKILL"}),
        ({"kind": "stall", "run": "", "stopped_at": 1}, {"cause": "stalled"}),
    ],
)
def test_a_fault_explains_only_the_restarts_that_it_causes(evidence, fault, end):
    _, name, attempts = quiet_trial(spoilt := copy.deepcopy(evidence))
    attempts.insert(0, first := attempts[0] | {"cause": "trial_error", "reason": "exited with status 1"})
    spoilt["faults"].append(fault | {"worker": first["workers"][0], "start": 0, "end": first["at"]})
    assert is_reported(spoilt, name, "was restarted")
    first.update(end)
    assert not is_reported(spoilt, name, "was restarted")
