"""A job's `python` and `requires-python` choose the interpreter of its environment."""

import os
import sys
from pathlib import Path

import pytest

import nasq
from tests.harness import job_spec
from tests.support.packages import Index, needing, start_machine, values

VERSION = "import sys\ndef run(trial):\n    return sys.version_info.minor"
PROJECT = "[project]\nname = 'mine'\nversion = '1'\ndependencies = ['sample']\nrequires-python = '{}'"


def another_python():
    """Return the minor version and the folder of a Python that is not this one."""
    folders = [*Path.home().glob(".pyenv/versions/3.*/bin"), Path("/usr/bin"), Path("/usr/local/bin")]
    for minor in range(14, 8, -1):
        for folder in folders:
            if minor != sys.version_info.minor and (folder / f"python3.{minor}").exists():
                return minor, folder
    return pytest.skip("this machine has only one version of Python")


def test_a_worker_finds_the_python_that_a_job_asks_for(hasty, tmp_path):
    minor, folder = another_python()
    hasty.env |= {"PATH": f"{folder}{os.pathsep}{hasty.env['PATH']}", "UV_PYTHON_DOWNLOADS": "never"}
    hasty.coordinator()
    start_machine(hasty, "box", Index(tmp_path / "index").publish("sample", 1).url)

    def submit(name, required, python=None):
        files = {"pyproject.toml": PROJECT.format(required), "version.py": VERSION}
        block = {"function": "version:run", "python": python}
        return hasty.client.submit(needing(tmp_path / name, files, block=block))

    assert values(submit("by-project", f"==3.{minor}.*")) == [minor]
    assert values(submit("by-field", ">=3.9", f"3.{minor}")) == [minor]
    with pytest.raises(
        nasq.InputError, match=r"python: is 3\.9, but pyproject\.toml requires Python >=3\.10"
    ):
        submit("both", ">=3.10", "3.9")
    missing = submit("missing", ">=3.9", "3.98").wait(60)
    assert "it needs Python ==3.98.*,>=3.9, and " in missing.reason


def test_a_version_in_yaml_keeps_its_zero(tmp_path):
    text = "metric: {name: a}\nspace: {x: [1]}\nsearch: {max_trial_count: 1, max_parallel_trial_count: 1, "
    (tmp_path / "job.yaml").write_text(text + "job: {function: 'a:b', requirements: r.txt, python: 3.10}}")
    assert nasq.NasJobSpec.from_file(tmp_path / "job.yaml").search.job.python == "3.10"


@pytest.mark.parametrize(
    ("block", "cause"),
    [
        ({"python": "3.12"}, "is the version for `requirements`"),
        ({"python": 3.10, "requirements": "r.txt"}, 'write 3.10 as "3.10"'),
        ({"python": "/usr/bin/python3", "requirements": "r.txt"}, "expected a version"),
    ],
)
def test_a_python_that_cannot_be_meant_is_refused(block, cause):
    with pytest.raises(ValueError, match=cause):
        job_spec(job=block)
