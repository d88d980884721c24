"""Trials compute on the GPU that they were given, however they start."""

import json

import pytest

from tests.gpu.card import CODE, FRAMEWORKS, PYTHON, gpu_job, has, needs
from tests.harness import command, job_spec
from tests.support.examples import example, train


def results(job):
    assert job.state == "succeeded", job.reason
    return [trial.metrics for trial in job.trials()]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_trial_computes_on_its_gpu_and_one_without_gpus_sees_none(box, card, framework):
    jobs = [box.client.submit(gpu_job(framework, "compute", gpus=gpus, preload=False)) for gpus in (0, 1)]
    for gpus, job in enumerate(jobs):
        job.wait(120)
        print(job.logs(1))
        [metrics] = results(job)
        assert (metrics["score"], metrics["gpus"], metrics["on_gpu"]) == (1296, gpus, gpus)
    if framework == "torch":
        assert f"uuid={card.uuid}" in jobs[1].logs(1)


@pytest.mark.parametrize(
    "modules",
    [
        pytest.param(["torch", "torch._dynamo"], marks=needs("torch"), id="torch"),
        pytest.param(["jax"], marks=needs("jax"), id="jax"),
    ],
)
def test_trials_that_are_forked_after_the_frameworks_import_use_the_gpu(box, modules):
    spec = gpu_job(modules[0], "compute", 5, gpus=0.25, preload=modules)  # one slot forks twice
    job = box.run(spec)
    assert "cold start" not in job.logs(1), job.logs(1)
    found = results(job)
    assert [(each["score"], each["on_gpu"], each["preloaded"]) for each in found] == [(1296, 1, 1)] * 5
    if modules[0] == "torch":
        assert len({each["noise"] for each in found}) == 5


@needs("torch")
def test_a_preloaded_module_that_opens_the_gpu_makes_trials_start_cold(box):
    job = box.run(gpu_job("torch", "compute", preload=["opens_gpu"]))
    assert "nasq: cold start, since importing opens_gpu opens a GPU (/dev/" in job.logs(1)
    assert results(job)[0]["on_gpu"]


@needs("torch")
@pytest.mark.parametrize("gpus", [0, 1])
def test_a_trial_that_names_another_gpu_computes_on_what_it_has_booked(box, gpus):
    assert results(box.run(gpu_job("torch", "on_gpu_7", gpus=gpus)))[0]["on_gpu"] == gpus


def test_a_program_that_takes_the_gpu_without_a_booking_is_stopped(box, card):
    words = ["env", f"CUDA_VISIBLE_DEVICES={card.uuid}", PYTHON, "-I", "neighbour.py"]
    job = box.run(job_spec(1, job=command(*words), code=CODE))
    assert f"opened GPU {card.index}, which is not booked for it" in job.trial(1).reason


@needs("torch")
def test_the_timing_helper_waits_for_the_gpu(box):
    [metrics] = results(box.run(gpu_job("torch", "timed")))
    print(metrics)
    assert metrics["latency_ms"] == pytest.approx(metrics["score"], rel=0.5)


@needs("accelerate")
def test_one_replica_is_not_distributed_under_accelerate(box):
    job = box.run(job_spec(1, job={"tool": "pytorch", "function": "gpus:with_accelerate", "gpus": 1}))
    assert results(job)
    assert "distributed: NO" in job.logs(1)


@needs("torch")
def test_the_pytorch_example_trains_over_nccl(box, tmp_path):
    spec = example("pytorch", quick_search=True)
    spec.train.frequency = 1
    changes = {"gpus": 1, "replicas": 1, "env": {"NCCL_DEBUG": "VERSION"}}
    spec.train.job = spec.train.job.model_copy(update=changes)
    job = train(box, spec)
    assert "NCCL version" in job.logs(2)
    assert (job.download(tmp_path / "winner") / "model.pt").exists()


@needs("torch")
def test_two_replicas_on_shares_of_one_gpu_work_over_gloo(box):
    assert results(box.run(gpu_job("torch", "sum_over_gloo", gpus=0.5, replicas=2)))[0]["score"] == 3


@needs("torch")
def test_two_replicas_on_shares_of_one_gpu_fail_over_nccl_which_says_why(box):
    spec = example("pytorch")
    spec.train = None
    spec.search.max_trial_count = 1
    spec.search.job = spec.search.job.model_copy(update={"gpus": 0.5, "replicas": 2})
    trial = box.run(spec).trial(1)
    print(trial.reason)
    assert trial.state == "failed"
    assert "Duplicate GPU detected" in trial.reason


def test_nasq_run_finds_the_gpu_and_shares_it(machine, card):
    spec = gpu_job("torch" if has("torch") else "jax", "compute", 2, gpus=0.5)
    python = f"--python={spec.search.job.tool}={PYTHON}"
    print(machine.nasq("run", machine.write(spec), python, env={"CUDA_VISIBLE_DEVICES": card.uuid}).err())
    [job] = json.loads(machine.nasq("list", "--json").out())
    assert (job["state"], job["best"]["metrics"]["on_gpu"]) == ("succeeded", 1)
