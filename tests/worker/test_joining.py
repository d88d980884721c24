"""A worker that joins a fleet needs the fleet's artifact store, and gets a name that lasts."""

import shutil
import socket

import pytest

from tests.harness import job_spec, resumable, running, until

HOST = socket.gethostname()


def start(fleet, **env):
    return fleet.start("worker", "--tools=custom", env=env)


def names(fleet, count):
    until(lambda: len(fleet.client.workers()) == count)
    return [worker.name for worker in fleet.client.workers()]


def stop(process):
    process.terminate()
    process.wait(60)


def test_a_worker_with_another_store_is_refused_until_the_fleet_moves(fleet, tmp_path):
    first, elsewhere = fleet.wait_until_ready(start(fleet)), {"NASQ_HOME": str(tmp_path / "elsewhere")}
    assert names(fleet, 1)
    second = start(fleet, **elsewhere)
    until(lambda: second.poll() is not None or "is ready" in second.err())
    assert second.poll() == 2
    assert f"the fleet keeps its files in {tmp_path}/home/artifacts on {HOST}" in second.err()
    assert "stop worker" in fleet.nasq("store", "--move", env=elsewhere, status=2).err()
    stop(first)
    assert "nasq store --move" in fleet.nasq("worker", "--tools=custom", env=elsewhere, status=2).err()
    assert f"{tmp_path}/elsewhere/artifacts" in fleet.nasq("store", "--move", env=elsewhere).out()
    fleet.wait_until_ready(start(fleet, **elsewhere))


def test_a_worker_whose_artifact_folder_is_gone_says_so(fleet, tmp_path):
    stop(fleet.wait_until_ready(start(fleet)))
    shutil.rmtree(tmp_path / "home" / "artifacts")
    assert "no longer holds the fleet's files" in fleet.nasq("worker", "--tools=custom", status=2).err()


@pytest.mark.parametrize("store", ["folder", pytest.param("s3", marks=pytest.mark.system)])
def test_a_trial_whose_files_are_gone_says_so_in_its_log_and_record(fleet, request, store):
    env = {}
    if store == "s3":
        s3 = request.getfixturevalue("s3")
        env = {f"NASQ_{name.upper()}": value for name, value in s3.settings(prefix=fleet.mark).items()}
    first = fleet.worker("first", env=env)
    job = fleet.client.submit(job_spec(1, keep=None, job=resumable(fleet)))
    running(job, 1, "starts")
    until(lambda: store == "folder" or job.trial(1).saved)
    stop(first)
    if store == "s3":
        s3.bucket.delete(list(s3.sizes(f"{fleet.mark}/{job.id}")))
    else:
        shutil.rmtree(fleet.folder / "home" / "artifacts" / job.id)
    fleet.open("search", 0)
    fleet.worker("second", env=env)
    assert job.wait(60).state == "succeeded"
    assert "started without the files of its earlier attempts" in job.logs(1)
    assert "started without the files of its earlier attempts" in job.trial(1).warnings[0]


def test_a_drained_worker_stays_drained_when_it_is_stopped_or_killed(fleet):
    worker = start(fleet)
    fleet.client.drain(*names(fleet, 1))
    for end in (worker.__class__.terminate, worker.__class__.kill):
        end(worker)
        worker.wait(60)
        until(lambda: not fleet.processes(argument="nasq worker"))
        worker = fleet.wait_until_ready(start(fleet))
        assert f"{HOST} is ready" in worker.err()
        assert names(fleet, 1) == [HOST]
        assert fleet.client.workers()[0].draining


def test_a_killed_worker_that_left_no_scratch_folder_gets_its_name_back(hasty):
    worker = start(hasty)
    assert names(hasty, 1) == [HOST]
    worker.kill()
    until(lambda: not hasty.processes(argument="nasq worker"))
    shutil.rmtree(hasty.folder / "home" / "work")
    assert f"{HOST} is ready" in hasty.wait_until_ready(start(hasty)).err()


def test_workers_that_start_at_once_get_different_names(fleet):
    for _ in range(3):
        start(fleet)
    assert names(fleet, 3) == [HOST, f"{HOST}-2", f"{HOST}-3"]
