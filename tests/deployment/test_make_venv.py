"""Which Python `make demo` installs into."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import ROOT

pytestmark = pytest.mark.system

PYTHON = Path(sys.executable).resolve()
TOO_NEW = "sys.version_info = (3, 14, 0); platform.python_version = lambda: '3.14.0'"
INTEL_MAC = "platform.system = lambda: 'Darwin'; platform.machine = lambda: 'x86_64'"


def pretend(path, change, python=PYTHON):
    """Write a `python` that describes itself to `-c` programs as `change` says."""
    path.unlink(missing_ok=True)
    path.write_text(
        f'#!/bin/sh\n[ "$1" != -c ] || set -- -c "import platform, sys; {change}\n$2"\nexec {python} "$@"\n'
    )
    path.chmod(0o755)


@pytest.fixture
def programs(tmp_path):
    """The only folder on PATH. It holds no Python yet."""
    (folder := tmp_path / "bin").mkdir()
    for name in ("sh", "rm", "grep", "dirname"):
        (folder / name).symlink_to(shutil.which(name))
    return folder


def make_venv(programs):
    env = os.environ | {"PATH": str(programs), "PYENV_ROOT": str(programs)}
    command = [programs / "sh", ROOT / "scripts" / "make-venv.sh", "python3", ".venv"]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("change", "cause"), [(TOO_NEW, "is CPython 3.14.0"), (INTEL_MAC, "macOS on x86_64")]
)
def test_a_python_without_tensorflow_is_refused_before_anything_is_made(programs, change, cause):
    pretend(programs / "python3", change)
    done = make_venv(programs)
    assert done.returncode == 1
    assert cause in done.stderr
    assert "needs Python 3.11, 3.12 or 3.13" in done.stderr
    assert not Path(".venv").exists()


def test_a_supported_python_is_found_and_replaces_an_empty_unusable_environment(programs):
    pretend(programs / "python3", TOO_NEW)
    (programs / "python3.12").symlink_to(PYTHON)
    assert "Using python3.12, since python3 is CPython 3.14.0" in make_venv(programs).stdout

    Path(".venv/bin/real").symlink_to(PYTHON)
    pretend(Path(".venv/bin/python"), TOO_NEW, ".venv/bin/real")
    (package := next(Path(".venv").glob("lib/*/site-packages")) / "mine-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    assert ".venv holds installed packages" in make_venv(programs).stderr
    shutil.rmtree(package)
    assert make_venv(programs).returncode == 0
    assert Path(".venv/bin/python").resolve() == PYTHON
