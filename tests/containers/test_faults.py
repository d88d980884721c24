"""Containers die with their workers, and a runtime's faults are not held against trials."""

import json
import os
import time
from contextlib import suppress

import psutil
import pytest

from nasq.guard.own_processes import KEEPER
from tests.containers.images import run, spec_in
from tests.harness import SCORE, causes, command, running, slot_of, until

LEASE = 4


def kill(processes):
    for signal in (psutil.Process.suspend, psutil.Process.kill):  # so that none sees another die
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                signal(process)


def tree_of(pid):
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def waiting(fleet, image):
    job = fleet.client.submit(spec_in(image, function="inside:resumable", args=fleet.held()))
    until(lambda: job.trials(state="running"), 280)  # the image may have to be pulled
    running(job, 1, "starts")
    return job


@pytest.mark.parametrize("victim", ["main process", "slot", "whole tree"])
def test_after_sigkill_no_container_is_left_and_the_trial_goes_on_elsewhere(empty, python_image, victim):
    worker = empty.worker("first")
    job = waiting(empty, python_image)
    before = set(empty.containers())
    [keeper] = empty.processes(argument=f"{KEEPER} ")
    victims = {"main process": [psutil.Process(worker.pid)], "slot": [slot_of(keeper)]}
    started = time.monotonic()
    kill(victims.get(victim) or tree_of(worker.pid))
    until(lambda: before.isdisjoint(empty.containers()), LEASE)
    print(f"gone after {time.monotonic() - started:.2f} s")
    empty.worker("second")
    running(job, 1, "starts", 2)
    empty.open("search", 0)
    job.wait(60)
    assert job.trial(1).value == 2


def test_a_later_worker_removes_what_is_left_when_the_reaper_dies_too(empty, python_image):
    worker = empty.worker("first")
    job = waiting(empty, python_image)
    kill([*empty.processes(name="nasq-reaper"), *tree_of(worker.pid)])
    job.cancel()
    empty.worker("second")
    until(lambda: not empty.containers(), LEASE)


def test_a_container_dies_with_nasq_run(empty, python_image):
    spec = spec_in(python_image, function="inside:resumable", args=empty.held())
    options = [f"--containers={empty.runtime}", f"--mount={empty.gates}", "--slots=1"]
    process = empty.start("run", empty.write(spec), *options, env={"NASQ_REDIS_URL": None})
    until(
        lambda: list(empty.folder.glob("home/**/checkpoints/starts")) or process.poll() is not None, 280, 0.2
    )
    assert empty.containers(), process.err()
    process.kill()
    until(lambda: not empty.containers(), 2 * LEASE)


def test_a_runtime_that_cannot_start_a_container_is_the_workers_fault(empty, base_image):
    (gone := empty.folder / "gone").mkdir()
    empty.worker("broken", f"--mount={gone}")
    line = 'echo score=1; test $NASQ_TRIAL_ID = 2 || until test -e "$0/go"; do sleep 0.05; done'
    block = command("sh", "-c", line, str(empty.gates), metric_patterns=SCORE)
    job = empty.client.submit(spec_in(base_image, 2, **block))
    until(lambda: job.trials(state="running"), 280)
    running(job, 1, "score")
    gone.rmdir()
    (empty.gates / "go").touch()
    until(lambda: causes(empty, job, 2)[:1] == ["worker_broken"])
    reason = empty.ledger.read.attempts(job.id, 2)[0].reason
    assert f"its container failed: {empty.runtime}:" in reason and "gone" in reason
    empty.worker("sound")
    job.wait(60)
    assert [each.state for each in job.trials()] == ["succeeded"] * 2


def test_a_container_that_somebody_removes_is_no_failure_of_its_trial(empty, python_image):
    if empty.runtime == "apptainer":
        pytest.skip("only an engine can be asked to remove a container")
    empty.worker("only")
    job = waiting(empty, python_image)
    run(empty.runtime, "rm", "--force", *(each for each in empty.containers() if isinstance(each, str)))
    until(lambda: causes(empty, job, 1)[0])
    assert causes(empty, job, 1)[0] == "worker_broken"


def test_a_job_outlasts_an_outage_of_the_daemon(empty, base_image):
    if empty.runtime != "docker":
        pytest.skip("only Docker has a daemon")
    link = empty.folder.parent / "socket"
    socket = os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    link.symlink_to(socket)
    empty.worker("only", env={"DOCKER_HOST": f"unix://{link}"})
    link.unlink()
    job = empty.client.submit(
        spec_in(base_image, **command("sh", "-c", "echo score=1", metric_patterns=SCORE))
    )
    until(lambda: "Cannot connect to the Docker daemon" in (job.reason or ""))
    link.symlink_to(socket)
    job.wait(60)
    assert job.state == "succeeded"


def test_a_worker_without_root_owns_its_trials_files(empty, python_image):
    if empty.runtime != "docker" or os.getuid():
        pytest.skip("this takes Docker, and root to become another user")
    home = empty.folder / "home"
    (home / "images").unlink()
    run("chown", "-R", "54321", str(home))
    # It keeps root's group for the engine's socket, and may read this checkout wherever that is.
    user = ["setpriv", "--reuid=54321", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    user += ["--securebits=+no_setuid_fixup"]
    empty.worker("only", inside=user)
    job = empty.run(spec_in(python_image, function="inside:look"))
    assert job.state == "succeeded", job.reason
    found = json.loads(job.logs(1).partition("found:")[2])
    assert found["user"] == ["nasq", "nasq"] and found["home"] == ["written"]
    assert {each.lstat().st_uid for each in [*home.glob("work/**/*"), *home.glob("**/model")]} == {54321}
