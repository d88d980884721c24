"""Pausing, updating and cancelling while trials run, and draining a worker."""

import time

import pytest

from nasq import InputError
from tests.harness import job_spec, running, states, until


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
