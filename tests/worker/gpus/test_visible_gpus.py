"""What a trial is told of its GPUs, and what becomes of its own choice."""

import json
import re
from contextlib import closing

import pytest

from tests.harness import Fleet, command, job_spec, tool_python


@pytest.fixture(scope="module")
def box(tmp_path_factory):
    """A worker that has GPUs 2 and 3 of its machine. GPUs 0 and 1 are a colleague's."""
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.worker("box", "--gpus=2,3", "--gpu-memory=80GB,10GB")
        yield fleet


def seen(job):
    assert job.state == "succeeded", job.logs(1)
    return re.findall(r"sees <(.*)>", job.logs(1))[0]


@pytest.mark.parametrize(
    ("gpus", "wanted", "expected"),
    [
        (1, "0", "3"),
        (1, "0,1,2,3", "3"),
        (1, None, "3"),
        (1, "GPU-of-a-colleague", "3"),
        (1, "", ""),
        (1, "-1", ""),
        (2, "0, 1", "3,2"),
        (2, "1", "2"),
        (2, "4,6", "3,2"),
        (2, "2", "2"),
        (0, "0", ""),
    ],
)
@pytest.mark.parametrize("preload", [False, ["numpy"]], ids=["cold", "forked"])
def test_a_trial_chooses_only_among_its_own_gpus(box, gpus, wanted, expected, preload):
    block = {"function": "gpus:choose", "gpus": gpus, "preload": preload}
    job = box.run(job_spec(1, job=block, args={"wanted": wanted}))
    assert seen(job) == expected
    assert "cold start" not in job.logs(1)


@pytest.mark.parametrize("line", ["CUDA_VISIBLE_DEVICES=0", "unset CUDA_VISIBLE_DEVICES;"])
def test_so_does_a_shell_script_that_starts_python(box, line):
    assert seen(box.run(job_spec(1, job=command("sh", "-c", f"{line} python gpus.py", gpus=1)))) == "3"


def test_a_stage_without_gpus_whose_code_names_one_is_told_so(box):
    spec = job_spec(1, job=command("sh", "-c", "CUDA_VISIBLE_DEVICES=0 python gpus.py"))
    assert "search.job.gpus: is 0, so the code runs on the CPU" in box.nasq("check", box.write(spec)).err()
    assert "CUDA_VISIBLE_DEVICES=0 is ignored, since the stage's job has no `gpus`" in box.run(spec).logs(1)


@pytest.mark.parametrize(
    ("block", "expected"),
    [
        ({"gpu_memory": "70GB"}, "0.8750"),
        ({"gpus": 1, "gpu_memory": "70GB"}, "0.9500"),
        ({"gpus": 1}, "0.8500"),  # a small GPU needs a larger part for what is outside JAX's allocator
        ({"gpus": 0.25}, "0.2500"),
        ({"gpus": 1, "env": {"XLA_PYTHON_CLIENT_MEM_FRACTION": ".5"}}, ".5"),
        ({"gpus": 1, "env": {"XLA_CLIENT_MEM_FRACTION": ".5"}}, None),  # JAX refuses both at once
        ({"gpus": 0}, None),
    ],
)
def test_jax_may_use_the_memory_that_is_booked(box, tmp_path, block, expected):
    output = box.run(job_spec(1, job=block)).download(tmp_path / "output")
    assert json.loads((output / "env.json").read_text()).get("XLA_PYTHON_CLIENT_MEM_FRACTION") == expected


@pytest.mark.system
def test_one_replica_is_not_distributed_under_accelerate_unless_the_trial_makes_it_so(fleet):
    fleet.worker("box", f"--python=pytorch={tool_python('pytorch')}", tools="pytorch")
    block = {"tool": "pytorch", "function": "gpus:with_accelerate"}
    for args, kind in (({}, "NO"), ({"own_group": True}, "MULTI_CPU")):
        job = fleet.run(job_spec(1, job=block, args=args))
        assert job.state == "succeeded", job.trial(1).reason
        assert f"distributed: {kind}; LOCAL_RANK=0" in job.logs(1)


@pytest.mark.system
def test_lightning_says_how_to_use_the_gpus_of_replicas_that_have_several(fleet):
    python = f"--python=pytorch={tool_python('pytorch')}"
    fleet.worker("box", python, "--gpus=0,1,2,3", slots=2, tools="pytorch")
    block = {"tool": "pytorch", "function": "gpus:with_lightning", "replicas": 2, "gpus": 2}
    assert "write `replicas: 4` and `gpus: 1`" in (fleet.run(job_spec(1, job=block)).trial(1).reason or "")
