"""Workers that are killed, frozen or stopped lose no trial."""

import os
import signal

import psutil

from tests.harness import job_spec, resumable, running, tree_of, until, wait_until_gone
from tests.support.rules import assert_follows_the_rules


def test_after_kill_9_of_a_worker_the_job_makes_exactly_its_budget_and_leaves_no_orphan(hasty):
    hasty.coordinator()
    doomed = hasty.worker("doomed", slots=2)
    job = hasty.client.submit(job_spec(8, 2, job=resumable(hasty), train=(3, 2)))
    trees = [process for trial in (1, 2) for process in tree_of(running(job, trial, "starts"))]
    assert len(trees) == 6  # each has a guard, the trial and a daemon in a session of its own
    trees += psutil.Process(doomed.pid).children()
    doomed.kill()
    wait_until_gone(trees)
    hasty.worker("heir", slots=2)
    hasty.open("search", *range(8))
    assert job.wait(90).state == "succeeded"
    assert_follows_the_rules(job, 8)
    assert [(t.attempts, t.worker, t.metrics["starts"]) for t in job.trials()[:2]] == [(2, "heir", 2)] * 2
    assert sorted(job.steps(1)) == [1, 2]
    assert (job.logs(1, attempt=1), job.logs(1)) == ("start 1\n", "start 2\n")
    assert not hasty.trial_processes()
    assert [worker.name for worker in hasty.client.workers()] == ["heir"]


def test_a_frozen_worker_loses_its_trial_and_carries_on_when_thawed(hasty):
    hasty.coordinator()
    frozen = hasty.worker("frozen")
    job = hasty.client.submit(job_spec(1, job=resumable(hasty)))
    tree = tree_of(running(job, 1, "starts"))
    os.killpg(frozen.pid, signal.SIGSTOP)
    wait_until_gone(tree)
    other = hasty.worker("other")
    running(job, 1, "starts", 2)
    os.killpg(frozen.pid, signal.SIGCONT)
    until(lambda: "search trial 1: running" in frozen.err())
    hasty.open("search", 0)
    assert job.wait(60).completions == 1
    assert (job.trial(1).worker, job.trial(1).attempts) == ("other", 2)
    other.terminate()
    other.wait(30)
    assert hasty.run(job_spec(1)).best().worker == "frozen"


def test_a_fleet_that_is_killed_whole_in_mid_round_finishes_the_search_when_it_is_back(hasty):
    services = [hasty.coordinator(), hasty.worker("before", slots=3), hasty.server]
    job = hasty.client.submit(job_spec(8, 1, args=hasty.held(4), train=(3, 2, {"args": hasty.held(1, 2)})))
    until(lambda: [trial.metrics.get("waiting") for trial in job.trials(state="running")] == [1, 1, 1])
    for service in services:
        service.kill()
        service.wait()
    until(lambda: not hasty.processes())
    hasty.open("search", 4)
    hasty.open("train", 1, 2)
    hasty.start_redis()
    hasty.coordinator()
    hasty.worker("after", slots=3)
    assert job.wait(60).state == "succeeded"
    assert [trial.params["x"] for trial in job.trials("search", "succeeded")] == list(range(8))
    assert_follows_the_rules(job, 8)


def test_a_stopped_worker_tells_its_trial_and_uses_up_no_attempt(fleet):
    job = fleet.client.submit(job_spec(1, job={**resumable(fleet), "max_attempts": 1}))
    ways = [
        (os.kill, signal.SIGTERM),
        (os.killpg, signal.SIGTERM),
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGHUP),
    ]
    for start, (send, number) in enumerate(ways, 1):
        worker = fleet.worker(f"worker-{start}")
        running(job, 1, "starts", start)
        send(worker.pid, number)
        worker.wait(30)
        assert "Traceback" not in worker.err()
        assert (job.trial(1).state, job.trial(1).metrics["told"]) == ("queued", start)
        assert fleet.client.workers() == []
    fleet.open("search", 0)
    fleet.worker("last")
    assert job.wait(60).best.attempts == 5
