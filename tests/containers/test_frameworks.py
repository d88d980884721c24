"""Frameworks run in containers, and their ranks meet. Each is mounted where the image's PATH finds it."""

import shutil
import sys
from contextlib import ExitStack, closing

import pytest

from nasq.launchers.registry import launchers
from nasq.model.members import Gpu
from nasq.worker.containers.choice import find_containers
from nasq.worker.containers.image import ContainerError
from nasq.worker.containers.runtime import Runtime
from nasq.worker.gpus.frameworks import check_frameworks
from nasq.worker.host.probe import examine_image
from tests.containers.images import spec_in
from tests.harness import ROOT, causes, command, until


def mounts_of(prefix):
    if not (ROOT / prefix).exists():
        pytest.skip(f"{prefix} is missing; `make test-system` installs it")
    return [f"{each}:ro" for each in (f"{prefix}:/opt/tool", prefix, sys.base_prefix)]


@pytest.mark.parametrize(
    ("prefix", "tool", "function"),
    [
        pytest.param(sys.prefix, "mpi", "mpi_sum", id="mpich"),
        pytest.param(ROOT / ".tools" / "openmpi", "mpi", "mpi_sum", id="openmpi"),
        pytest.param(ROOT / ".tools" / "pytorch", "pytorch", "torch_sum", id="pytorch"),
        pytest.param(sys.prefix, "tensorflow", "tensorflow_sum", id="tensorflow"),
    ],
)
def test_two_ranks_add_their_numbers(new_fleet, python_image, prefix, tool, function):
    with new_fleet() as fleet:
        fleet.worker("box", *(f"--mount={each}" for each in mounts_of(prefix)), slots=2, tools=tool)
        job = fleet.run(spec_in(python_image, function=f"inside:{function}", tool=tool, replicas=2))
        assert job.state == "succeeded", job.reason
        assert job.trial(1).value == 3


def test_mpis_ranks_end_as_other_trials_do(new_fleet, python_image):
    with new_fleet() as fleet:
        options = [f"--mount={each}" for each in mounts_of(sys.prefix)]
        fleet.worker("box", *options, slots=2, tools="mpi", env={"NASQ_GRACE_SECONDS": "2"})
        for words in (["no-such-program"], ["sh", "-c", "sleep 600 & exit 3"]):
            job = fleet.run(spec_in(python_image, **command(*words), tool="mpi", replicas=2))
            assert causes(fleet, job, 1) == ["trial_error"], job.reason
        args = fleet.held(ignores_sigterm=True)
        job = fleet.client.submit(
            spec_in(python_image, function="inside:resumable", args=args, tool="mpi", replicas=2)
        )
        until(lambda: job.trials(state="running") and job.trial(1).metrics)
        job.cancel()
        until(lambda: not fleet.ledger.read.fleet().busy)
        assert "told to stop" in job.logs(1)
        until(lambda: not fleet.containers(), 5)


@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="tests/gpu is for a machine with GPUs")
def test_an_image_that_cannot_have_its_gpu_says_so_before_any_trial(
    runtime, python_image, image_cache, tmp_path
):
    (tmp_path / "images").symlink_to(image_cache)
    containers = find_containers(runtime, mounts_of(ROOT / ".tools" / "pytorch"))
    block = spec_in(python_image, tool="pytorch", gpus=2).search.job
    with closing(Runtime(containers, tmp_path)) as images, ExitStack() as in_use:
        if runtime != "apptainer":
            with pytest.raises(
                ContainerError, match=r"could not select device driver|CDI devices nvidia.com/gpu"
            ):
                images.prepare(block, None, ["GPU-a", "GPU-b"], in_use, print)
            return
        tool = examine_image(launchers()["pytorch"], images.prepare(block, None, ["GPU-a"], in_use, print))
        report = check_frameworks({"pytorch": tool}, [Gpu(id="GPU-a", device="GPU-a", accelerator="t4")])
    assert report.trouble["pytorch"].startswith("torch in /opt/tool/bin/python cannot use the t4 GPU")
