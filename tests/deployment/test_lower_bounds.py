"""Releases of nasq's dependencies with which it does not work."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tests.harness import ROOT


@pytest.mark.parametrize(
    ("name", "version"),
    [
        ("uv", "0.11.11"),  # `uv pip install` has no --no-editable
        ("nvidia-ml-py", "12.535.77"),  # its process structure is longer than the driver's
    ],
)
def test_pip_does_not_keep_a_release_that_does_not_work(name, version):
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    [requirement] = [each for each in map(Requirement, listed) if each.name == name]
    assert version not in requirement.specifier
