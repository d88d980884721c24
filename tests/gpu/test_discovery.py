"""A worker finds the real GPU, tests the frameworks on it, and takes the jobs that name its model."""

import math
import re

import pytest

from nasq.model.base import SHARED_FLEET
from tests.gpu.card import FRAMEWORKS, GIB, PYTHON, has
from tests.harness import ROOT, job_spec


def model_of(card):
    return "nvidia-" + "-".join(re.findall(r"[a-z0-9]+", card.name.lower().removeprefix("nvidia")))


def test_the_worker_reports_what_nvidia_smi_does(box, card):
    [worker] = box.ledger.read.fleet().workers(SHARED_FLEET)
    [gpu] = worker.gpus
    assert (gpu.id, gpu.accelerator, gpu.memory) == (card.uuid, model_of(card), card.memory)
    assert (gpu.real, gpu.trouble, worker.gpu_trouble) == (True, None, {})
    assert model_of(card) in box.nasq("workers").out()


@pytest.mark.parametrize("full", [False, True], ids=["idle", "full"])
def test_the_check_passes_even_while_another_program_fills_the_gpu(box, card, fill_card, full):
    if full:
        fill_card()
    said = box.nasq("worker", "--check", f"--gpus={card.index}", *box.options).out()
    print(said)
    lines = [" ".join(line.split()) for line in said.splitlines()]
    assert f"ok GPUs {card.index}: {model_of(card)}, {card.memory / GIB:.0f} GiB" in lines
    assert any(line.startswith("ok pytorch") for line in lines) == has("torch")
    assert "cannot use" not in said


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_frameworks_probe_passes_with_the_gpu_and_fails_without(machine, card, framework):
    probe = ["-c", (ROOT / "nasq" / "runtime" / "gpu_probe.py").read_text(), framework]
    probes = [
        machine.start(*probe, program=[PYTHON], env={"CUDA_VISIBLE_DEVICES": visible})
        for visible in (card.uuid, "")
    ]
    assert [each.wait(180) for each in probes] == [0, 0]
    seen, hidden = (each.out().strip() for each in probes)
    print(hidden)
    assert seen == "null"
    assert re.search("GPU|CUDA", hidden, re.IGNORECASE)


def test_the_usual_names_of_the_model_reach_the_gpu_and_another_does_not(box, card):
    short = re.search(r"[a-z]*\d[a-z0-9]*", card.name.lower())[0]  # such as h100
    size = "".join(re.findall(r"\d+gb", card.name.lower())[:1]) or f"{math.ceil(card.memory / GIB)}gb"
    for name in (short, f"nvidia-{short}-{size}", card.name):
        job = box.run(job_spec(1, job={"gpus": 1, "accelerator": name}))
        assert (job.trial(1).state, job.trial(1).accelerator) == ("succeeded", model_of(card))
    other = box.client.submit(job_spec(1, job={"gpus": 1, "accelerator": f"{short}0"}))
    assert other.trial(1).reason.endswith("no live worker has that")
