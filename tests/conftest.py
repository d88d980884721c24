import os
import subprocess
import sys
from contextlib import closing

import pytest
from hypothesis import settings

from tests.harness import Fleet, Machine, tool_python
from tests.support.driver import Driver, compile_library
from tests.support.hosts import TwoHosts
from tests.support.seaweed import Seaweed
from tests.support.walks import FRAMEWORKS

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # tests run side by side, and idle BLAS threads spin

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def apart_from_the_users_settings(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("NASQ_") and name != "NASQ_TEST_DATA"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("NASQ_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def machine(tmp_path):
    with closing(Machine(tmp_path)) as machine:
        yield machine


@pytest.fixture
def fleet(tmp_path):
    """Redis alone. The test starts the rest."""
    with closing(Fleet(tmp_path)) as fleet:
        yield fleet


@pytest.fixture
def hasty(tmp_path):
    """The same, with leases that expire soon."""
    with closing(Fleet(tmp_path, lease=3)) as fleet:
        yield fleet


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with closing(Seaweed(tmp_path_factory.mktemp("s3"))) as server:
        yield server


@pytest.fixture
def small_disk(tmp_path):
    """The words that run a program with 8 MB at `disk`, which only that program sees."""
    (tmp_path / "disk").mkdir()
    words = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=8m tmpfs "$0" && exec "$@"',
        tmp_path / "disk",
    ]
    try:
        subprocess.run([*words, "true"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        pytest.skip("a disk of its own needs root on Linux")
    return words


@pytest.fixture
def hosts(tmp_path):
    with closing(TwoHosts(tmp_path)) as fleet:
        yield fleet


@pytest.fixture(scope="module")
def _standing(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.coordinator("--no-reconciler")
        fleet.worker("one", slots=2, env={"DATA_PATH": "/data", "CELERY_BROKER_URL": "memory://"})
        fleet.worker("two", slots=2, env={"DATA_PATH": "/data", "CELERY_BROKER_URL": "memory://"})
        yield fleet


@pytest.fixture
def ready(_standing):
    """Two workers with two slots each. The reconciler is off, so that it can hide no mistake."""
    yield _standing
    for job in _standing.client.jobs():
        job.cancel()
        job.wait(30)
    for gate in _standing.gates.iterdir():
        gate.unlink()


@pytest.fixture(scope="module", params=FRAMEWORKS)
def framework(request):
    """The name of each framework that nasq has a helper for."""
    return request.param


def _fleet_with_frameworks(tmp_path_factory, slots):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.coordinator()
        python = f"--python=pytorch={tool_python('pytorch')}"
        fleet.worker("only", python, slots=slots, tools="pytorch,tensorflow")
        yield fleet


@pytest.fixture(scope="module")
def walker(tmp_path_factory):
    """A fleet with PyTorch and TensorFlow. It has one slot, since each slot imports them for each job."""
    yield from _fleet_with_frameworks(tmp_path_factory, slots=1)


@pytest.fixture(scope="module")
def walkers(tmp_path_factory):
    """The same with two slots."""
    yield from _fleet_with_frameworks(tmp_path_factory, slots=2)


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    return compile_library(tmp_path_factory.mktemp("nvidia") / "library.so")


@pytest.fixture
def driver(tmp_path, library):
    (tmp_path / "driver").mkdir()
    return Driver(tmp_path / "driver", library)


@pytest.fixture
def bare(tmp_path):
    """The option that gives `custom` an interpreter without frameworks, which would take seconds to try."""
    (python := tmp_path / "bare").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    return f"--python=custom={python}"
