"""Workers that find GPUs through NVML. The driver is a stand-in; pynvml and TensorFlow are real."""

import json
import sys
from contextlib import closing

import pytest

from tests.harness import Fleet, job_spec, until
from tests.support.driver import CUDA_UNKNOWN, H200, LOST, MISMATCH, NOT_LOADED, T4
from tests.support.web import fetch, start_dashboard

pytestmark = pytest.mark.system


def is_parked_for(job, cause):
    """A trial with GPUs is also parked for a moment on its way to a worker that can run it."""
    trial = job.trial(1)
    return trial.gate == "parked" and cause in (trial.reason or "")


def devices(job, folder):
    outputs = (job.download(folder / f"{job.id}-{trial.id}", trial.id) for trial in job.trials())
    return {json.loads((output / "env.json").read_text())["CUDA_VISIBLE_DEVICES"] for output in outputs}


def test_a_tensorflow_that_cannot_use_the_gpus_gets_no_gpu_trial_and_everyone_is_told(fleet, driver):
    worker = fleet.worker("box", tools="custom,tensorflow", env=driver.has(T4))
    cause = f"tensorflow in {sys.executable} cannot use the nvidia-tesla-t4 GPU: it finds no GPU"
    job = fleet.client.submit(job_spec(1, job={"tool": "tensorflow", "gpus": 1}))
    until(lambda: job.trial(1).gate == "parked" or job.trial(1).attempts)
    assert cause in (job.trial(1).reason or "")
    assert "on worker box" in job.reason
    assert f"takes no GPU trials for tensorflow: {cause}" in worker.err()
    assert f"box takes no GPU trials for tensorflow: {cause}" in fleet.nasq("workers").out()
    assert cause in fetch(start_dashboard(fleet).url)[1]
    assert "nasq.tensorflow.gpu" not in fleet.client.workers()[0].queues

    assert fleet.run(job_spec(1, job={"tool": "tensorflow"})).state == "succeeded"
    custom = fleet.run(job_spec(1, job={"gpus": 1}))
    assert custom.state == "succeeded"
    assert f"nasq: {cause}" in custom.logs(1)

    fleet.worker("declared", "--gpus=0", tools="tensorflow")
    assert (job.wait(60).best.worker, job.trial(1).attempts) == ("declared", 1)


def test_nasq_run_refuses_a_gpu_job_that_would_train_on_the_cpu(machine, driver):
    file = machine.write(job_spec(1, job={"tool": "tensorflow", "gpus": 1}))
    assert "search.job.gpus: tensorflow in" in machine.nasq("run", file, env=driver.has(T4), status=2).err()
    said = machine.nasq("run", file, env=driver.has(nvml=MISMATCH), status=2).err()
    assert (
        "no GPU; the NVIDIA driver does not work (NVML: RM has detected an NVML/RM version mismatch" in said
    )


def test_a_driver_that_is_broken_at_the_start_is_named_and_its_gpus_are_used_once_it_works(
    hasty, driver, bare, tmp_path
):
    worker = hasty.worker("box", bare, env=driver.has(nvml=MISMATCH))
    job = hasty.client.submit(job_spec(1, job={"gpus": 1, "accelerator": "t4"}))
    assert "on worker box, the NVIDIA driver does not work" in job.trial(1).reason
    assert "reboot this machine" in worker.err()
    driver.has(T4)
    assert job.wait(60).best.accelerator == "nvidia-tesla-t4"
    assert devices(job, tmp_path) == {"GPU-aaaa"}


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"nvml": MISMATCH}, "version mismatch"),
        ({"cuda": CUDA_UNKNOWN}, "CUDA does not start (CUDA_ERROR_UNKNOWN)"),
    ],
)
def test_no_trial_starts_after_the_driver_has_failed_even_before_the_worker_has_noticed(
    tmp_path, driver, bare, fault, cause
):
    with closing(Fleet(tmp_path, lease=10)) as fleet:
        fleet.worker("box", bare, "--gpus=0", env=driver.has(T4, cuda=0))
        driver.has(T4, **fault)
        job = fleet.client.submit(job_spec(1, job={"gpus": 1}))
        until(lambda: is_parked_for(job, cause) or job.state != "running")
        assert cause in (job.trial(1).reason or "")
        assert not fleet.ledger.read.fleet().loads
        assert "trial for x" not in "".join(job.logs(1, n + 1) for n in range(job.trial(1).attempts))
        driver.has(T4)
        assert job.wait(60).state == "succeeded"


def test_a_gpu_that_falls_off_the_bus_gets_no_trial_while_the_others_go_on(hasty, driver, bare, tmp_path):
    hasty.worker("box", bare, slots=2, env=driver.has(T4, H200))
    driver.has(LOST, H200)
    until(lambda: hasty.client.workers()[0].gpus[0].trouble)
    assert "box leaves a GPU unused: GPU 0 cannot be read (NVML: GPU is lost)" in hasty.nasq("workers").out()
    assert devices(hasty.run(job_spec(3, job={"gpus": 1})), tmp_path) == {"GPU-bbbb"}
    waiting = hasty.client.submit(job_spec(1, job={"gpus": 1, "accelerator": "t4"}))
    assert "on worker box, GPU 0 cannot be read" in waiting.trial(1).reason
    other = hasty.client.submit(job_spec(1, job={"gpus": 1, "accelerator": "l4"}))
    assert other.trial(1).reason.endswith("no live worker has that")


def test_vertexs_name_for_a_gpu_reaches_it_through_any_worker_of_the_tool(fleet, driver, bare, tmp_path):
    fleet.coordinator("--no-reconciler")
    fleet.worker("other", "--gpus=0", "--accelerator=a10")
    h200 = {"gpus": 1, "accelerator": "NVIDIA_H200_141GB"}
    job = fleet.client.submit(job_spec(2, job=h200, train=(2, 1, h200)))
    until(lambda: [trial.gate for trial in job.trials()] == ["parked"] * 2, 10)
    fleet.worker("box", bare, env=driver.has(T4, H200))
    assert job.wait(60).state == "succeeded"
    assert devices(job, tmp_path) == {"GPU-bbbb"}
    assert (job.rounds()[0].closed_by, job.best().queue) == ("chord", "nasq.custom.nvidia-h200-141gb")


def test_mig_instances_are_gpus_of_which_a_trial_gets_only_one(fleet, driver, bare, tmp_path):
    instances = [f"0 I 9856 MIG-{name} NVIDIA A100 80GB PCIe MIG 1g.10gb" for name in ("one", "two")]
    fleet.worker("box", bare, slots=2, env=driver.has("0 P 81920 GPU-cccc NVIDIA A100 80GB PCIe", *instances))
    assert [gpu.device for gpu in fleet.client.workers()[0].gpus] == ["MIG-one", "MIG-two"]
    job = fleet.client.submit(job_spec(2, job={"gpus": 1, "accelerator": "1g-10gb"}, args=fleet.held()))
    until(lambda: len(job.trials(state="running")) == 2)
    fleet.open("search", 0, 1)
    job.wait(60)
    assert devices(job, tmp_path) == {"MIG-one", "MIG-two"}
    assert "no live worker has that" in fleet.client.submit(job_spec(1, job={"gpus": 2})).trial(1).reason


def test_declared_gpus_need_no_driver(fleet, driver):
    worker = fleet.worker("box", "--gpus=0", tools="tensorflow", env=driver.has(nvml=NOT_LOADED))
    assert "Warning: the NVIDIA driver does not work (NVML: Driver Not Loaded)" in worker.err()
    assert fleet.run(job_spec(1, job={"tool": "tensorflow", "gpus": 1})).state == "succeeded"


def test_the_check_names_each_gpu_and_the_framework_that_cannot_use_it(fleet, driver):
    env = driver.has(T4, LOST, H200) | {"CUDA_VISIBLE_DEVICES": "0"}
    said = fleet.nasq("worker", "--check", "--tools=tensorflow", "--gpus=0,1", env=env, status=1).out()
    lines = [" ".join(line.split()) for line in said.splitlines()]
    assert "ok GPUs 0: nvidia-tesla-t4, 15 GiB" in lines
    assert "FAILED GPUs GPU 1 cannot be read (NVML: GPU is lost); reboot this machine" in lines
    assert "warning GPUs --gpus names 1, which CUDA_VISIBLE_DEVICES=0 leaves out" in lines
    assert "libcuda.so.1 cannot be loaded" in said
    [tensorflow] = [line for line in lines if line.startswith("FAILED tensorflow takes no GPU trials")]
    assert "TENSORFLOW='tensorflow[and-cuda]' sh workers/tools/tensorflow.sh" in tensorflow
    assert lines[-1] == "2 of the checks failed."
