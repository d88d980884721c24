"""The test of a framework on a worker's GPUs. The driver and the frameworks are stand-ins."""

import os
import subprocess
import sys

import pytest

from nasq.model.members import Gpu
from nasq.spec.tools import ToolType
from nasq.worker.gpus.frameworks import check_frameworks
from nasq.worker.host.probe import Tool
from tests.harness import ROOT, running, until
from tests.support.driver import T4
from tests.support.packages import Index, needing, start_machine, values, write

OTHER_T4 = "0 G 15360 GPU-cccc Tesla T4"
TORCH = """
import os, pathlib
from unittest.mock import MagicMock

cuda, nn, version = MagicMock(), MagicMock(), MagicMock()
driver, gpu = pathlib.Path(os.environ["TEST_DRIVER"]).parent, os.environ["CUDA_VISIBLE_DEVICES"]

def ones(shape, device):
    (driver / f"used.{gpu}").touch()
    if list(driver.glob(f"held.{gpu}.*")) or (driver / "broken").exists():
        raise RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR")
"""
TENSORFLOW = """
import pathlib
from unittest.mock import MagicMock

__version__ = "2.21.0"
config, test, device, nn, ones, cast, multiply, function = (MagicMock() for _ in range(8))
nvidia = pathlib.Path(__file__).parent.with_name("nvidia")
if nvidia.exists() and not (nvidia / "cublas/lib/libcusolver.so.11").exists():
    config.list_physical_devices.return_value = []
"""
CUDA_LIBRARIES = {"nvidia/cusolver/lib/libcusolver.so.11": "", "nvidia/cublas/lib/libcublas.so.12": ""}


@pytest.fixture
def index(tmp_path):
    index = Index(tmp_path / "index").publish("sample", 1)
    index.publish("torch", 1, files={"torch/__init__.py": TORCH})
    index.publish("torch", 0, files={"torch/__init__.py": TORCH + "cuda.is_available.return_value = False"})
    return index.publish("tensorflow", 1, files={"tensorflow/__init__.py": TENSORFLOW, **CUDA_LIBRARIES})


def start_box(fleet, index, bare, env):
    fleet.coordinator()
    pythons = [bare.replace("=custom=", f"={tool}=") for tool in ("custom", "pytorch", "tensorflow")]
    return start_machine(fleet, "box", index.url, *pythons, "--tools=pytorch,tensorflow", env=env)


def gpu_job(fleet, packages, tool="pytorch", **more):
    block = {"tool": tool, "gpu_memory": "100MB", "preload": False}
    return fleet.client.submit(
        needing(fleet.folder / "code", {"requirements.txt": packages}, 1, block, **more)
    )


def trouble(folder, module, source):
    write(
        folder,
        {
            f"{module}.py": source,
            "bin/python": f'#!/bin/sh\nPYTHONPATH={folder} exec {sys.executable} -S "$@"\n',
        },
    )
    (folder / "bin/python").chmod(0o755)
    tool = {"torch": "pytorch"}.get(module, module)
    report = check_frameworks(
        {ToolType(tool): Tool(str(folder / "bin/python"))}, [Gpu(id="Orin", device="0")]
    )
    return report.trouble.get(tool, "")


@pytest.mark.system
def test_a_build_is_tested_on_the_emptiest_gpu_and_only_once(hasty, driver, index, bare):
    (driver.folder / "held.GPU-aaaa.0.15000").touch()
    start_box(hasty, index, bare, driver.has(T4, OTHER_T4))
    assert values(gpu_job(hasty, "sample\ntorch")) == [1]
    assert [file.name for file in driver.folder.glob("used.*")] == ["used.GPU-cccc"]

    (driver.folder / "used.GPU-cccc").unlink()
    assert values(gpu_job(hasty, "sample\ntorch")) == [1]
    assert not list(driver.folder.glob("used.*"))


@pytest.mark.system
def test_a_full_gpu_fails_no_job_and_is_tested_once_it_has_room(hasty, driver, index, bare):
    (held := driver.folder / "held.GPU-aaaa.0.14000").touch()
    start_box(hasty, index, bare, driver.has(T4))
    assert values(gpu_job(hasty, "sample\ntorch")) == [1]
    assert not list(driver.folder.glob("used.*"))

    for_cpus = gpu_job(hasty, "sample\ntorch==0")
    assert for_cpus.wait(60).state == "failed"
    assert "torch==2.13.0+cu126" in for_cpus.reason

    later = gpu_job(hasty, "sample\ntorch", args={"gate": str(hasty.gates / "never")})
    running(later, 1)
    (driver.folder / "broken").touch()
    held.unlink()
    until(lambda: "CUDNN_STATUS_INTERNAL_ERROR" in (hasty.client.workers()[0].trouble or ""))
    assert later.trial(1).state == "running"


@pytest.mark.system
def test_a_library_that_does_not_start_beside_other_programs_fails_no_job(hasty, driver, index, bare):
    (driver.folder / "held.GPU-aaaa.0.8000").touch()
    start_box(hasty, index, bare, driver.has(T4))
    assert values(gpu_job(hasty, "sample\ntorch")) == [1]


@pytest.mark.system
def test_a_jobs_tensorflow_finds_cusolver(hasty, driver, index, bare):
    start_box(hasty, index, bare, driver.has(T4))
    assert values(gpu_job(hasty, "sample\ntensorflow", "tensorflow")) == [1]


@pytest.mark.parametrize("step", ["cast", "multiply", "function"])
def test_a_tensorflow_that_runs_only_a_convolution_is_found_out(tmp_path, step):
    assert not trouble(tmp_path, "tensorflow", TENSORFLOW)
    said = trouble(tmp_path, "tensorflow", f"{TENSORFLOW}{step}.side_effect = RuntimeError('INVALID_HANDLE')")
    assert "INVALID_HANDLE" in said
    assert "Blackwell" in said


def test_an_arm_machine_is_not_sent_to_the_recipe(tmp_path, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    said = trouble(tmp_path, "tensorflow", "raise RuntimeError('it is built without CUDA')")
    assert "GH200" in said
    assert "tensorflow.sh" not in said


def test_a_pytorch_is_given_the_gpu_as_a_trial_is_and_the_older_build_is_advised(tmp_path):
    said = trouble(tmp_path, "torch", "import os; raise RuntimeError(os.environ['CUDA_VISIBLE_DEVICES'])")
    assert "GPU: 0; " in said
    assert "CUDA 12.6" in said
    assert f"TORCH_INDEX=URL sh workers/tools/pytorch.sh {tmp_path}" in said


@pytest.mark.system
def test_the_recipes_link_cusolver_and_replace_pytorch_with_the_chosen_build(tmp_path):
    usual = Index(tmp_path / "usual").publish("torch", "2.13.0", value=130).publish("numpy", 1)
    usual.publish("tensorflow", "2.21.0", value=1, files=CUDA_LIBRARIES)
    older = Index(tmp_path / "older").publish("torch", "2.13.0+cu126", value=126)
    env = {"PATH": os.environ["PATH"], "PYTHON": sys.executable, "PIP_CONFIG_FILE": os.devnull}

    def after(recipe, **more):
        command = ["sh", ROOT / "workers/tools" / recipe, tmp_path / "env"]
        subprocess.run(command, env=env | {"PIP_INDEX_URL": usual.url} | more, check=True)
        return next(tmp_path.glob("env/lib/*/site-packages"))

    assert (after("pytorch.sh") / "torch.py").read_text() == "VERSION = 130"
    assert (after("pytorch.sh", TORCH_INDEX=older.url) / "torch.py").read_text() == "VERSION = 126"
    assert (after("tensorflow.sh") / "nvidia/cublas/lib/libcusolver.so.11").exists()
