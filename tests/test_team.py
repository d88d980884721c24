"""Several people share real workers: labels, priorities, and changes to jobs and workers that are running."""

import getpass
import json
import time

import pytest

from nasq import InputError
from tests.harness import causes, job_spec, resumable, running, until


def states(job):
    return [trial.state for trial in job.trials()]


def test_an_urgent_job_preempts_just_enough_and_the_others_go_on_from_their_checkpoints(fleet):
    grace = 2
    fleet.coordinator("--no-reconciler")
    fleet.worker("box", slots=3, env={"NASQ_GRACE_SECONDS": str(grace)})
    block = resumable(fleet, ignores_sigterm=True) | {"max_attempts": 1}
    long = fleet.client.submit(job_spec(5, 1, job=block))
    for parallel in (1, 2, 3):  # so that the trials' ages differ
        long.update(parallel=parallel)
        running(long, parallel, "starts")
    long.update(parallel=5)

    urgent = fleet.client.submit(job_spec(2, 2, train=None, priority=5, args=fleet.held(), size=2))
    started = [running(urgent, trial).started_at for trial in (1, 2)]
    assert (max(started) - urgent.summary().created_at).total_seconds() < grace + 5
    assert states(long)[:3] == ["running", "queued", "queued"]
    assert f"preempted for job {urgent.id}, which has priority 5" in long.trial(3).reason

    assert "on box" in fleet.nasq("show", long.id).out()
    urgent.cancel()
    for trial in (2, 3):
        running(long, trial, "starts", 2)
    fleet.open("search", *range(5))
    assert long.wait(60).counts["search"]["succeeded"] == 5
    assert [causes(fleet, long, trial) for trial in (1, 3)] == [["succeeded"], ["preempted", "succeeded"]]
    fleet.assert_nothing_is_held()


def test_a_gang_that_is_raised_in_priority_preempts_search_trials_before_train_trials(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.worker("box", slots=3)
    other = fleet.client.submit(job_spec(3, 3, args=fleet.held(1, 2), train=(1, 1, {"args": fleet.held()})))
    until(lambda: len([each for each in other.trials(state="running") if each.metrics.get("waiting")]) == 3)
    gang = fleet.client.submit(job_spec(1, job={"replicas": 2}))
    assert gang.trial(1).reason == "waits for 2 slots to be free at once"
    fleet.nasq("update", gang.id, "--priority", 1)
    assert gang.wait(60).state == "succeeded"
    assert [causes(fleet, other, trial)[0] for trial in (2, 3, 4)] == ["preempted", "preempted", None]


def test_labels_route_trials_and_a_reserved_worker_takes_no_others(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.worker("jetson", "--label=Jetson", "--label=edge", "--reserved")
    plain = fleet.client.submit(job_spec(2))
    assert plain.trial(1).reason.endswith(
        "worker jetson is reserved for trials with the label edge or jetson"
    )
    both = fleet.client.submit(job_spec(2, job={"labels": ["imagenet", "edge"]}))
    assert "label edge and label imagenet, and no live worker has that" in both.trial(1).reason
    fleet.worker("data", "--label=imagenet")
    job = fleet.run(job_spec(4, job={"labels": "imagenet"}, train=(2, 1, {"labels": ["jetson"]})))
    assert {(trial.stage, trial.worker) for trial in job.trials()} == {
        ("search", "data"),
        ("train", "jetson"),
    }
    assert {each.closed_by for each in job.rounds() if each.promoted} == {"chord"}
    assert plain.wait(60).best.worker == "data"
    assert states(both) == ["queued"] * 2
    assert "edge, jetson (reserved)" in fleet.nasq("workers").out()


def test_an_exclusive_trial_has_all_workers_of_its_machine_to_itself_and_is_not_starved(fleet):
    for name in ("one", "two"):
        fleet.worker(name, slots=2)
    first = fleet.client.submit(job_spec(1, args=fleet.held()))
    running(first, 1)
    args = {"gates": str(gates := fleet.gates / "exclusive"), "held": "all"}
    alone = fleet.client.submit(job_spec(1, job={"exclusive": True}, args=args))
    assert alone.trial(1).reason == "waits for a machine to itself"
    later = fleet.client.submit(job_spec(2))
    until(lambda: [trial.gate for trial in later.trials()] == ["parked"] * 2)
    assert f"what is free is kept for trial 1 of job {alone.id}" in later.trial(1).reason
    fleet.open("search", 0)
    running(alone, 1)
    assert "an exclusive trial has the machine of worker" in later.trial(1).reason
    gates.mkdir()
    (gates / "search-0").touch()
    later.wait(60)
    assert min(trial.started_at for trial in later.trials()) >= alone.trial(1).ended_at


def test_a_trial_may_use_any_accelerator_of_its_list(fleet):
    for index, model in enumerate(("t4", "a100", "h100")):
        fleet.worker(model, f"--gpus={index}", f"--accelerator={model}")
    job = fleet.client.submit(
        job_spec(3, 3, job={"gpus": 1, "accelerator": ["H100", "a100"]}, args=fleet.held())
    )
    until(lambda: sorted(trial.gate or "" for trial in job.trials()) == ["", "", "parked"])
    fleet.open("search", 0, 1, 2)
    job.wait(60)
    assert {trial.accelerator for trial in job.trials()} == {"a100", "h100"}


def test_a_paused_job_lets_its_trials_finish_and_starts_nothing_until_it_is_resumed(ready):
    job = ready.client.submit(job_spec(6, 2, args=ready.held(0, 1), train=(2, 1), name="friday"))
    running(job, 1)
    running(job, 2)
    assert ready.nasq("pause", "friday").out() == f"Job {job.id}: paused\n"
    ready.open("search", 0, 1)
    until(lambda: job.trials("train"))
    assert ready.run(job_spec(4)).state == "succeeded"
    assert sum(trial.attempts for trial in job.trials()) == 2
    assert job.trials("train")[0].reason == "waits for its job, which is paused"
    assert job.state == "paused"
    ready.nasq("resume", job.id[:7])
    assert job.wait(60).counts["search"]["succeeded"] == 6
    assert {each.closed_by for each in job.rounds() if each.promoted} == {"chord"}
    assert "has ended as succeeded" in ready.nasq("pause", job.id, status=2).err()


def test_an_update_changes_the_limits_and_interrupts_nothing(ready):
    job = ready.client.submit(job_spec(3, 1, args=ready.held()))
    running(job, 1)
    ready.nasq("update", job.id, "--parallel", 3, "--max-trial-count", 5, "--deadline", "2h")
    until(lambda: states(job) == ["running"] * 3)
    assert job.summary().deadline.timestamp() == pytest.approx(time.time() + 7200, abs=60)
    assert "has" in ready.nasq("update", job.id, "--max-trial-count", 2, status=2).err()
    with pytest.raises(InputError, match="no stage uses GPUs"):
        job.update(max_gpu_hours=1)
    job.update(parallel=1)
    assert states(job) == ["running"] * 3
    ready.open("search", *range(5))
    job.wait(60)
    assert [(trial.state, trial.attempts) for trial in job.trials()] == [("succeeded", 1)] * 5
    assert job.trial(5).started_at >= job.trial(4).ended_at


def test_a_cancelled_trial_is_not_run_again_and_its_job_goes_on(ready):
    job = ready.client.submit(job_spec(4, 2, size=4, algorithm="random", args=ready.held()))
    victim = running(job, 1)
    ready.nasq("cancel", job.id, "--trial", 1)
    running(job, 3)
    job.cancel()
    job.wait(30)
    job.resume()
    ready.open("search", *range(4))
    assert job.wait(60).state == "succeeded"
    assert [trial.state for trial in job.trials() if trial.params == victim.params] == ["cancelled"]
    assert "has already ended as succeeded" in ready.nasq("cancel", job.id, "--trial", 2, status=2).err()


def test_a_drained_worker_finishes_its_trial_and_takes_no_more_until_that_is_undone(fleet):
    fleet.worker("box", slots=2)
    job = fleet.client.submit(job_spec(3, 1, args=fleet.held(0)))
    running(job, 1)
    assert "slots still in use: 1" in fleet.nasq("drain", "box").out()
    fleet.open("search", 0)
    until(lambda: [trial.gate for trial in job.trials()] == [None, "parked"])
    assert job.trial(2).reason.startswith("waits for worker box, which is drained")
    assert "did you mean 'box'" in fleet.nasq("drain", "bx", status=2).err()
    fleet.nasq("drain", "box", "--undo")
    job.wait(60)
    assert [(trial.state, trial.attempts) for trial in job.trials()] == [("succeeded", 1)] * 3


def test_a_name_means_its_newest_job_but_delete_wants_only_one(fleet):
    name = "$(my) *search*"
    older, newer = (fleet.client.submit(job_spec(name=name, owner=owner)) for owner in ("alice", None))
    assert [fleet.client.job(text).id for text in (name, older.id[:8])] == [newer.id, older.id]
    listed = json.loads(fleet.nasq("list", "--json").out())
    assert {job["id"]: job["owner"] for job in listed} == {older.id: "alice", newer.id: getpass.getuser()}
    newer.cancel()
    assert "could mean any of 2 jobs" in fleet.nasq("delete", name, status=2).err()
    fleet.nasq("delete", newer.id[:8])
    assert fleet.client.job(name).id == older.id
    with pytest.raises(InputError, match="there is no job"):
        fleet.client.job("*")
