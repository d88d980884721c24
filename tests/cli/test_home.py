"""NASQ_HOME holds models, logs and backups, so other users of the machine must not be able to open it."""

import os

import pytest

from tests.harness import job_spec


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("first", ["worker", "check", "run"])
def test_a_new_home_is_private_whichever_command_makes_it(fleet, tmp_path, first):
    env = {"NASQ_HOME": str(home := tmp_path / "new" / "home")}
    if first == "worker":
        fleet.worker("only", env=env)
    elif first == "check":
        fleet.nasq("worker", "--check", "--tools=custom", env=env)
    else:
        fleet.nasq("run", fleet.write(job_spec(1)), env=env | {"NASQ_REDIS_URL": None})
    assert home.stat().st_mode & 0o777 == 0o700


def test_a_home_that_its_owner_has_opened_stays_open(fleet, tmp_path):
    (tmp_path / "home").mkdir(mode=0o750)
    fleet.nasq("list")
    assert (tmp_path / "home").stat().st_mode & 0o777 == 0o750
