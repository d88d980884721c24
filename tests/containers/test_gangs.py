"""Frameworks' ranks meet across containers. Each framework is mounted where the image's PATH finds it."""

import sys

import pytest

from tests.containers.images import spec_in
from tests.harness import ROOT


@pytest.mark.parametrize(
    ("prefix", "tool", "function"),
    [
        pytest.param(sys.prefix, "mpi", "mpi_sum", id="mpich"),
        pytest.param(ROOT / ".tools" / "openmpi", "mpi", "mpi_sum", id="openmpi"),
        pytest.param(ROOT / ".tools" / "pytorch", "pytorch", "torch_sum", id="pytorch"),
    ],
)
def test_two_ranks_add_their_numbers(new_fleet, python_image, prefix, tool, function):
    if not (ROOT / prefix).exists():
        pytest.skip(f"{prefix} is missing; `make test-system` installs it")
    with new_fleet() as fleet:
        mounts = [f"--mount={each}:ro" for each in (f"{prefix}:/opt/tool", prefix, sys.base_prefix)]
        fleet.worker("box", *mounts, slots=2, tools=tool)
        job = fleet.run(spec_in(python_image, function=f"inside:{function}", tool=tool, replicas=2))
        assert job.state == "succeeded", job.reason
        assert job.trial(1).value == 3
