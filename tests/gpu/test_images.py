"""A trial in a container has its own GPU and no other, and the worker sees what it holds.

GPU_IMAGE names an image with PyTorch for CUDA, and GPU_CONTAINERS the runtime, by default docker.
"""

import os
from contextlib import closing

import pytest

from tests.gpu.card import GIB, gpu_job
from tests.harness import Fleet, running, until

IMAGE = os.environ.get("GPU_IMAGE")
pytestmark = [pytest.mark.skipif(not IMAGE, reason="GPU_IMAGE is not set"), pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def contained(card, tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.env["CUDA_VISIBLE_DEVICES"] = card.uuid
        fleet.coordinator()
        runtime = os.environ.get("GPU_CONTAINERS", "docker")
        fleet.worker("box", f"--containers={runtime}", f"--mount={fleet.gates}", tools="pytorch")
        yield fleet


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_container_has_a_gpu_only_if_it_has_booked_one(contained, card, gpus):
    job = contained.client.submit(gpu_job("torch", "on_gpu_7", gpus=gpus, image=IMAGE))
    job.wait(1700)  # for the pull
    assert job.state == "succeeded", job.reason
    metrics = job.trial(1).metrics
    assert (metrics["score"], metrics["gpus"], metrics["on_gpu"]) == (1296, gpus, gpus)
    assert (f"uuid={card.uuid}" in job.logs(1)) == bool(gpus)


def test_the_peak_of_a_share_is_recorded_and_a_cancel_frees_it(contained, card):
    args = {"gate": str(contained.gates / "never"), "bytes": GIB // 4}
    job = contained.client.submit(gpu_job("torch", "hold", args=args, gpus=0.5, image=IMAGE))
    until(lambda: job.trials(state="running"), 1700)
    running(job, 1)
    until(lambda: (job.trial(1).peak_gpu_memory or 0) > GIB // 4, 10)
    job.cancel()
    until(lambda: not contained.ledger.read.fleet().busy)
    assert not card.processes()
