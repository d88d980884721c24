"""GPUs that differ from the usual card. The driver is a stand-in, and pynvml is real."""

import json

import psutil
import pytest

from tests.harness import causes, command, job_spec, running, until
from tests.support.driver import H200, T4
from tests.support.stepper import place
from tests.worker.gpus.test_driver import devices, is_parked_for
from tests.worker.gpus.test_memory import GB, holding

pytestmark = pytest.mark.system

ORIN = "0 GU 0 a7c66ad2-6dbb-5ab8-b1a2-37ba6dba3600 Orin (nvgpu)"


def test_a_jetson_is_named_to_cuda_by_its_index(fleet, driver, bare, tmp_path):
    env = driver.has(ORIN, cuda=0)
    fleet.worker("jetson", bare, env=env)
    job = fleet.client.submit(job_spec(1, job={"gpus": 1}))
    assert job.wait(30).state == "succeeded"
    assert devices(job, tmp_path) == {"0"}
    fleet.nasq("run", fleet.write(job_spec(1, job={"gpus": 1})), bare, env=env)


def test_jax_on_a_jetson_takes_the_declared_memory_as_a_part_of_main_memory(fleet, driver, bare, tmp_path):
    fleet.worker("jetson", bare, "--gpu-memory=1GB", env=driver.has(ORIN, cuda=0))
    output = fleet.run(job_spec(1, job={"gpus": 1})).download(tmp_path / "output")
    fraction = json.loads((output / "env.json").read_text())["XLA_PYTHON_CLIENT_MEM_FRACTION"]
    assert float(fraction) == pytest.approx(GB / psutil.virtual_memory().total, abs=1e-4)


def test_a_gpu_that_is_named_by_index_reaches_its_trials_by_uuid(fleet, driver, bare, tmp_path):
    fleet.worker("box", bare, "--gpus=1", env=driver.has(T4, H200))
    assert devices(fleet.run(job_spec(1, job={"gpus": 1})), tmp_path) == {"GPU-bbbb"}


@pytest.mark.parametrize(
    ("kind", "options"), [("GN", []), ("G", ["--ignore-foreign-memory"])], ids=["NUMA node", "by option"]
)
def test_memory_that_no_process_holds_need_not_keep_trials_away(fleet, driver, bare, kind, options):
    (driver.folder / "held.GPU-cccc.0.60000").touch()
    fleet.worker("box", bare, *options, env=driver.has(f"0 {kind} 97871 GPU-cccc NVIDIA GH200 480GB"))
    assert fleet.client.submit(job_spec(1, job={"gpus": 1})).wait(20).state == "succeeded"


@pytest.mark.parametrize(("has_mps", "at_once"), [(False, 1), (True, 2)])
def test_a_gpu_in_exclusive_mode_has_one_trial_unless_mps_runs(fleet, driver, bare, has_mps, at_once):
    if has_mps:
        (driver.folder / "control").touch()
    env = driver.has("0 GX 15360 GPU-aaaa Tesla T4") | {"CUDA_MPS_PIPE_DIRECTORY": str(driver.folder)}
    fleet.worker("box", bare, slots=2, env=env)
    job = fleet.client.submit(job_spec(2, job={"gpus": 0.25}, args=fleet.held()))
    until(lambda: len(job.trials(state="running")) >= at_once)
    until(lambda: all(trial.state == "running" or trial.gate == "parked" for trial in job.trials()))
    place(fleet)
    assert [trial.gate for trial in job.trials(state="queued")] == ["parked"] * (2 - at_once)
    fleet.open("search", 0, 1)
    assert job.wait(60).counts["search"]["succeeded"] == 2


def test_a_gpu_in_exclusive_mode_is_taken_by_the_smallest_other_program(hasty, driver, bare):
    (stranger := driver.folder / "held.GPU-aaaa.1.300").touch()
    hasty.worker("box", bare, env=driver.has("0 GX 15360 GPU-aaaa Tesla T4"))
    job = hasty.client.submit(job_spec(1, job={"gpus": 1}))
    until(lambda: is_parked_for(job, "processes outside nasq") or job.state != "running")
    assert "processes outside nasq" in (job.trial(1).reason or "")
    stranger.unlink()
    assert job.wait(60).state == "succeeded"


def test_the_check_names_a_prohibited_gpu_and_one_without_persistence_mode(fleet, driver, bare):
    env = driver.has("0 GF 15360 GPU-aaaa Tesla T4", "0 GO 15360 GPU-bbbb Tesla T4", cuda=0)
    said = fleet.nasq("worker", "--check", "--tools=custom", bare, env=env, status=1).out()
    assert "GPU 0 is in the compute mode PROHIBITED" in said
    assert "persistence mode is off for GPU 1" in said


def test_a_gpu_that_shares_main_memory_gives_its_trials_a_peak(fleet, driver, bare):
    fleet.worker("spark", bare, env=driver.has("0 GU 0 GPU-aaaa NVIDIA GB10"))
    job = fleet.client.submit(holding(driver.folder, {"GPU-aaaa": 100}, [2] * 3, 1, fleet.held(), gpus=1))
    for x in range(3):
        running(job, x + 1)
        until(lambda x=x: job.trial(x + 1).peak_gpu_memory == 2 * GB, 20)
        fleet.open("search", x)
    job.wait(60)
    assert "succeeded" in fleet.nasq("show", job.id).out()


def test_a_gang_gets_whole_gpus_and_not_two_instances_of_one(fleet, driver, bare):
    instances = [f"0 I 9856 MIG-{name} NVIDIA A100 80GB PCIe MIG 1g.10gb" for name in ("one", "two")]
    env = driver.has("0 P 81920 GPU-cccc NVIDIA A100 80GB PCIe", *instances, T4, H200)
    fleet.worker("box", bare, slots=4, env=env)
    job = fleet.client.submit(job_spec(1, job={"gpus": 1, "replicas": 2}, args=fleet.held()))
    running(job, 1)
    assert set(fleet.ledger.read.fleet().loads) == {"GPU-aaaa", "GPU-bbbb"}


def test_quick_trials_share_one_check_which_opens_only_their_gpu(fleet, driver, bare):
    fleet.coordinator()
    fleet.worker("box", bare, slots=4, env=driver.has(T4, H200, cuda=0))
    job = fleet.run(job_spec(12, 1, job={"gpus": 1, "accelerator": "t4"}))
    assert len(job.trials(state="succeeded")) == 12
    checks = [line for line in (driver.folder / "started").read_text().splitlines() if "," not in line]
    assert set(checks) == {"GPU-aaaa 1"}
    assert len(checks) < 12


def test_a_program_that_opens_a_gpu_without_a_booking_is_stopped(fleet, driver, bare):
    fleet.worker("box", bare, "--gpus=1", env=driver.has(T4, H200))
    line = f"touch {driver.folder}/held.GPU-aaaa.$$.500; CUDA_VISIBLE_DEVICES=0 exec sleep 100"
    job = fleet.client.submit(job_spec(1, job=command("sh", "-c", line, gpus=1)))
    job.wait(30)
    assert causes(fleet, job, 1) == ["trial_error"]
    assert "opened GPU 0, which is not booked for it" in job.trial(1).reason
