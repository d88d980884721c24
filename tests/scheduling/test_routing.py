"""Trials go only where they belong. The GPUs are named with --gpus, which needs no driver."""

import json

import pytest

from tests.harness import job_spec, running, until
from tests.support.rules import assert_closed_by_chords, most_at_once


def variables(job, trial, folder):
    return json.loads((job.download(folder / f"{job.id}-{trial.id}", trial.id) / "env.json").read_text())


def devices(job, trial, folder):
    return variables(job, trial, folder)["CUDA_VISIBLE_DEVICES"]


def test_each_trial_runs_where_it_belongs_and_sees_only_its_own_gpu(fleet, tmp_path):
    fleet.coordinator("--no-reconciler")
    fleet.worker("cpu", slots=2)
    fleet.worker("t4", "--gpus=0,1", "--accelerator=NVIDIA_TESLA_T4", slots=4, tools="tensorflow")
    fleet.worker("a100", "--gpus=2", "--accelerator=nvidia-a100", slots=2, tools="custom,TensorFlow")
    uneven = {"args": {"uneven": True}}
    t4 = {"tool": "tensorflow", "gpus": 1, "accelerator": "Nvidia-Tesla_T4", **uneven}
    first = fleet.client.submit(
        job_spec(10, 6, job=t4, train=(5, 2, {"tool": "custom", "gpus": 1, **uneven}))
    )
    second = fleet.client.submit(job_spec(8, 4, train=(4, 2, {"tool": "tensorflow", "gpus": 1, **uneven})))
    seen, by_device = {}, {}
    for job in (first, second):
        assert job.wait(90).state == "succeeded"
        assert_closed_by_chords(job)
        for trial in job.trials():
            device = devices(job, trial, tmp_path)
            seen.setdefault((job, trial.stage, trial.queue), set()).add(
                (trial.worker, trial.accelerator, device)
            )
            by_device.setdefault(device, []).append(trial)
            assert trial.attempts == 1
    t4s = {("t4", "nvidia-tesla-t4", "0"), ("t4", "nvidia-tesla-t4", "1")}
    a100 = {("a100", "nvidia-a100", "2")}
    assert seen.pop((first, "search", "nasq.tensorflow.nvidia-tesla-t4")) == t4s
    assert seen.pop((first, "train", "nasq.custom.gpu")) == a100
    assert seen.pop((second, "search", "nasq.custom.cpu")) <= {("cpu", None, ""), ("a100", None, "")}
    assert seen.pop((second, "train", "nasq.tensorflow.gpu")) <= t4s | a100
    assert not seen
    assert [most_at_once(by_device[device]) for device in "012"] == [1, 1, 1]
    assert {gpu.used for worker in fleet.client.workers() for gpu in worker.gpus} == {0}


def test_two_workers_never_hand_out_one_card_beyond_its_capacity(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.worker("one", "--gpus=0", slots=2)
    fleet.worker("two", "--gpus=0", slots=2)
    job = fleet.client.submit(job_spec(4, 4, job={"gpus": 0.5}, args=fleet.held()))
    until(lambda: [t.reason for t in job.trials(state="queued")] == ["waits for a free GPU"] * 2)
    assert [worker.gpus[0].used for worker in fleet.client.workers()] == [1, 1]
    fleet.open("search", 0, 1, 2, 3)
    assert job.wait(60).state == "succeeded"
    assert most_at_once(job.trials()) == 2


@pytest.mark.parametrize(("gpus", "small", "large"), [("0", 0.5, 1), ("0,1", 1, 2)])
def test_smaller_trials_do_not_keep_a_train_trial_from_its_gpus(fleet, gpus, small, large):
    fleet.coordinator("--no-reconciler")
    fleet.worker("only", f"--gpus={gpus}", slots=4)
    search = fleet.client.submit(job_spec(3, 3, job={"gpus": small}, args=fleet.held()))
    until(
        lambda: len(search.trials(state="running")) == 2 and search.trials(state="queued")[0].gate == "parked"
    )
    job = fleet.client.submit(job_spec(1, train=(1, 1, {"gpus": large})))
    until(lambda: [trial.gate for trial in job.trials("train")] == ["parked"])
    for trial in search.trials(state="running"):
        fleet.open("search", trial.params["x"])
        until(lambda trial=trial: search.trial(trial.id).state == "succeeded")
    assert job.wait(30).state == "succeeded"
    assert_closed_by_chords(job)
    until(lambda: search.trials(state="running"))


def test_under_any_tool_a_trial_on_part_of_a_gpu_leaves_the_rest_of_its_memory(fleet, tmp_path):
    fleet.worker("only", "--gpus=0", tools="custom,pytorch")

    def told(**block):
        job = fleet.run(job_spec(1, job=block))
        env = variables(job, job.trial(1), tmp_path)
        return env.get("TF_FORCE_GPU_ALLOW_GROWTH"), env.get("XLA_PYTHON_CLIENT_PREALLOCATE")

    assert told(gpus=0.5) == told(gpus=0.5, tool="pytorch") == ("true", "false")
    assert told(gpus=0.5, env={"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}) == ("true", "true")
    assert told(gpus=1) == (None, None)


def test_an_enqueued_trial_gets_the_next_free_gpu(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.worker("only", "--gpus=0", slots=3)
    job = fleet.client.submit(job_spec(5, 4, job={"gpus": 1}, args=fleet.held(0, 1, 2, 3)))
    until(lambda: [trial.gate for trial in job.trials()].count("parked") == 3)
    added = job.enqueue({"x": 50})
    until(lambda: job.trial(added.id).gate == "parked")
    fleet.open("search", 0, 1, 2, 3)
    job.wait(60)
    assert job.trial(added.id).completion == 2


def test_a_parked_trial_is_not_lost_with_a_worker_that_leaves(fleet):
    leaving = fleet.worker("leaving", "--gpus=0", slots=2)
    job = fleet.client.submit(job_spec(2, 2, job={"gpus": 1}, args=fleet.held()))
    until(lambda: "parked" in [trial.gate for trial in job.trials()])
    leaving.terminate()
    assert leaving.wait(30) == 0
    fleet.open("search", 0, 1)
    fleet.worker("heir", "--gpus=0")
    assert job.wait(60).state == "succeeded"


def test_a_trial_that_does_not_fit_moves_to_a_worker_that_comes_later(fleet, tmp_path):
    fleet.coordinator("--no-reconciler")
    fleet.worker("small", "--gpus=0")
    job = fleet.client.submit(job_spec(1, job={"gpus": 2}))
    until(lambda: job.trial(1).gate == "parked")
    assert job.trial(1).reason == "needs a worker with tool custom and 2 GPUs, and no live worker has that"
    fleet.worker("large", "--gpus=1,2")
    job.wait(60)
    assert (job.trial(1).worker, job.trial(1).attempts, devices(job, job.trial(1), tmp_path)) == (
        "large",
        1,
        "1,2",
    )


def test_an_unserved_train_stage_says_what_it_needs_and_holds_up_only_its_own_rounds(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.worker("cpu")
    job = fleet.client.submit(
        job_spec(4, 1, train=(2, 1, {"tool": "tensorflow", "gpus": 1, "accelerator": "l4"}))
    )
    waiter = fleet.start("wait", job.id)
    needs = "needs a worker with tool tensorflow and 1 l4 GPU, and no live worker has that"
    until(lambda: job.summary().completions == 4 and f"the train stage {needs}" in waiter.err())
    assert [(trial.state, trial.reason) for trial in job.trials("train")] == [("queued", needs)] * 2
    assert fleet.run(job_spec(2, train=(2, 1))).state == "succeeded"
    fleet.worker("gpu", "--gpus=0", "--accelerator=L4", tools="tensorflow")
    assert waiter.wait(60) == 0
    assert_closed_by_chords(job)


def test_a_busy_worker_leaves_trials_to_an_idle_one(fleet):
    fleet.worker("busy")
    job = fleet.client.submit(job_spec(3, 3, args=fleet.held(0)))
    running(job, 1)
    fleet.worker("idle")
    until(lambda: job.summary().completions == 2)
    assert [trial.worker for trial in job.trials()] == ["busy", "idle", "idle"]


def test_a_package_adds_a_tool_through_the_entry_point(fleet, tmp_path):
    site = tmp_path / "site"
    (site / "shout-1.dist-info").mkdir(parents=True)
    (site / "shout-1.dist-info" / "METADATA").write_text("Name: shout\nVersion: 1\n")
    (site / "shout-1.dist-info" / "entry_points.txt").write_text("[nasq.launchers]\nShout = shout:Shout\n")
    (site / "shout.py").write_text(
        "from nasq.launchers import Launch, Launcher\n"
        "class Shout(Launcher):\n"
        "    def launch(self, request): return Launch(['echo', f'SCORE {request.params[\"x\"] + 5}'])\n"
    )
    fleet.worker("extended", tools="shout", env={"PYTHONPATH": str(site)})
    job = fleet.run(job_spec(1, job={"tool": "shout", "metric_patterns": {"score": r"SCORE (\d+)"}}))
    assert (job.best().value, job.best().queue) == (5, "nasq.shout.cpu")
