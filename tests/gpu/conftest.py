import shutil
from contextlib import closing

import pytest

from tests.gpu.card import CODE, PYTHON, Card, has
from tests.harness import Fleet, until


@pytest.fixture(scope="session")
def card():
    if not shutil.which("nvidia-smi"):
        pytest.exit("these tests need an NVIDIA GPU, and nvidia-smi is missing")
    if not has("torch") and not has("jax"):
        pytest.exit(f"{PYTHON} has neither PyTorch nor JAX; name another interpreter in GPU_PYTHON")
    card = Card()
    if card.processes():
        pytest.exit(
            f"these tests fill GPU {card.index}, which is in use; set CUDA_VISIBLE_DEVICES to another"
        )
    return card


@pytest.fixture(scope="session")
def box(card, tmp_path_factory):
    """A coordinator, and a worker with the one GPU and its default slots."""
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.env["CUDA_VISIBLE_DEVICES"] = card.uuid
        fleet.coordinator("--no-reconciler")
        tools = ["custom", "pytorch"] if has("torch") else ["custom"]
        pythons = [f"--python={tool}={PYTHON}" for tool in tools]
        fleet.options = [f"--tools={','.join(tools)}", *pythons]
        fleet.worker("box", *fleet.options, slots=None, tools=None)
        yield fleet


@pytest.fixture(autouse=True)
def leaves_the_card_idle(card, box):
    yield
    for job in box.client.jobs():
        job.cancel()
        job.wait(60)
    until(card.is_idle, 30)


@pytest.fixture
def fill_card(card, machine):
    """A function that makes a program outside nasq take all of the GPU's free memory."""

    def fill():
        env = {"CUDA_VISIBLE_DEVICES": card.uuid}
        neighbour = machine.start(CODE / "neighbour.py", program=[PYTHON], env=env)
        until(lambda: neighbour.out() or neighbour.poll() is not None)
        assert neighbour.poll() is None, neighbour.err()
        return neighbour

    return fill
