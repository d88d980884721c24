"""Trials of several replicas: how they are placed, and what their ranks see."""

import json

import pytest

import nasq
from tests.harness import job_spec, running, until
from tests.support.rules import assert_closed_by_chords, assert_follows_the_rules, most_at_once


def gang(replicas, **more):
    return {"function": "ranks:run", "replicas": replicas, **more}


def environments(job, trial, folder):
    files = job.download(folder / f"{job.id}-{trial.id}", trial.id).glob("env*.json")
    return [json.loads(file.read_text()) for file in sorted(files)]


def test_ranks_reach_each_other_and_only_the_first_ones_metrics_count(ready, tmp_path):
    job = ready.run(job_spec(2, train=(2, 1, gang(3))))
    trial = job.best()
    assert (trial.stage, trial.attempts, trial.metrics) == ("train", 1, {"seen_by": 0, "score": 1})
    assert (len(trial.workers), set(trial.workers), trial.workers[0]) == (3, {"one", "two"}, trial.worker)
    assert [job.logs(trial.id, rank=rank) for rank in range(3)] == [f"rank {n} of 3\n" for n in range(3)]
    assert ready.nasq("logs", job.id, trial.id, "--rank=2").out() == "rank 2 of 3\n"
    with pytest.raises(nasq.InputError, match="has no rank 3; its ranks are 0 to 2"):
        job.logs(trial.id, rank=3)
    [peers] = {env["NASQ_PEERS"] for env in environments(job, trial, tmp_path)}
    assert len(set(peers.split(","))) == 3
    assert_closed_by_chords(job)
    ready.assert_nothing_is_held()


def test_twenty_gangs_of_two_and_single_trials_all_finish_on_three_slots(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.worker("large", slots=2)
    fleet.worker("small")
    jobs = [
        fleet.client.submit(job_spec(10, 10, job=gang(2))),
        fleet.client.submit(job_spec(20, 4, args={"uneven": True}, train=(2, 1, gang(2)))),
        fleet.client.submit(job_spec(10, 3)),
    ]
    assert [job.wait(200).state for job in jobs] == ["succeeded"] * 3
    trials = [trial for job in jobs for trial in job.trials()]
    assert {(trial.state, trial.attempts) for trial in trials} == {("succeeded", 1)}
    promoted = sum(len(each.promoted) for each in jobs[1].rounds())  # 10, unless the order of ends changed
    assert sum(len(trial.workers) == 2 for trial in trials) == 10 + promoted > 15
    assert most_at_once([trial for trial in trials if len(trial.workers) == 2]) == 1
    assert_follows_the_rules(jobs[1], 20)
    assert_closed_by_chords(jobs[1])
    fleet.assert_nothing_is_held()


@pytest.mark.parametrize("need", [{"gpus": 4}, gang(4, gpus=1), gang(2, gpus=2)], ids=["4x1", "1x4", "2x2"])
def test_a_train_trial_on_four_gpus_never_shares_one_with_search_trials(fleet, tmp_path, need):
    fleet.coordinator("--no-reconciler")
    fleet.worker("box", "--gpus=0,1,2,3", slots=6)
    job = fleet.run(job_spec(16, 5, job={"gpus": 1}, args={"uneven": True}, train=(4, 1, need)))
    assert job.state == "succeeded"
    on_device = {device: [] for device in "0123"}
    for trial in job.trials():
        seen = [env["CUDA_VISIBLE_DEVICES"].split(",") for env in environments(job, trial, tmp_path)]
        if trial.stage == "train":
            assert sorted(device for devices in seen for device in devices) == list("0123")
            assert {len(devices) for devices in seen} == {need["gpus"]}
        for device in (device for devices in seen for device in devices):
            on_device[device].append(trial)
    assert [most_at_once(trials) for trials in on_device.values()] == [1] * 4
    assert job.trials("train")[0].started_at < max(trial.started_at for trial in job.trials("search"))
    fleet.assert_nothing_is_held()


def test_a_slot_that_comes_free_is_kept_for_the_gang_that_waits(fleet):
    fleet.worker("one")
    fleet.worker("two")
    small = fleet.client.submit(job_spec(6, 2, args=fleet.held()))
    running(small, 1), running(small, 2)
    large = fleet.client.submit(job_spec(1, job=gang(2)))
    fleet.open("search", 0)
    until(lambda: [trial.gate for trial in small.trials(state="queued")] == ["parked"])
    assert large.trial(1).reason == "waits for 2 slots to be free at once"
    assert [trial.id for trial in small.trials(state="running")] == [2]
    fleet.open("search", 1)
    assert large.wait(30).state == "succeeded"
    running(small, 3), running(small, 4)


def test_a_gang_that_the_fleet_cannot_hold_says_why_and_holds_no_slot(fleet):
    fleet.worker("first", slots=2)
    job = fleet.client.submit(job_spec(1, job=gang(3)))
    until(lambda: job.trial(1).gate == "parked")
    why = "needs 3 slots at once, each with tool custom, and the workers can hold only 2"
    assert (job.trial(1).reason, job.trial(1).attempts) == (why, 0)
    others = fleet.client.submit(job_spec(2, 2, args=fleet.held()))
    running(others, 1), running(others, 2)
    fleet.open("search", 0, 1)
    fleet.worker("second")
    assert job.wait(60).state == "succeeded"


def test_a_cancelled_gang_stops_whole_and_resumes(ready):
    job = ready.client.submit(job_spec(1, train=(1, 1, gang(4, args=ready.held()))))
    running(job, 2)
    job.cancel()
    job.wait(30)
    ready.assert_nothing_is_held()
    ready.open("train", 0)
    job.resume()
    assert (job.wait(30).state, job.trial(2).attempts) == ("succeeded", 2)
    assert_closed_by_chords(job)
    job.delete()
    assert not ready.redis.keys(f"nasq:job:{job.id}*")


def test_the_embedded_fleet_grows_to_fit_a_gang_unless_told_otherwise(machine):
    file = machine.write(job_spec(1, job=gang(5)))
    assert json.loads(machine.nasq("run", file, "--json").out())["best"]["value"] == 0
    refusal = machine.nasq("run", file, "--slots=4", status=2).err()
    assert "search.job.replicas: needs 5 slots at once, but there are 4" in refusal
    file = machine.write(job_spec(1, job=gang(3, gpus=1)))
    refusal = machine.nasq("run", file, "--gpus=0,1", status=2).err()
    assert "needs tool custom and 1 GPU for each of 3 replicas" in refusal
