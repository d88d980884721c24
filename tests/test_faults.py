"""Killed and frozen processes, lost and repeated messages."""

import os
import signal

import psutil
import pytest

from tests.harness import is_alive, job_spec, running, until
from tests.rules import assert_closed_by_chords, assert_follows_the_rules


def resumable(fleet, **more):
    return {"function": "scripted:resumable", "args": fleet.held(**more)}


def tree_of(trial):
    """The guard of a running trial, and all below it."""
    guard = psutil.Process(int(trial.metrics["pid"])).parent()
    return [guard, *guard.children(recursive=True)]


def wait_until_gone(processes):
    until(lambda: not any(is_alive(process.pid) for process in processes))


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


@pytest.mark.parametrize("victim", ["pool process", "guard"])
def test_a_train_trial_outlives_the_death_of_its_helpers_and_its_chord_still_closes(hasty, victim):
    hasty.coordinator()
    hasty.worker("only")
    job = hasty.client.submit(job_spec(1, train=(1, 1, resumable(hasty, detach=victim != "guard"))))
    tree = tree_of(running(job, 2, "starts"))
    (tree[0] if victim == "guard" else tree[0].parent()).kill()
    wait_until_gone(tree)
    running(job, 2, "starts", 2)
    hasty.open("train", 0)
    assert job.wait(60).state == "succeeded"
    assert_closed_by_chords(job)


def test_a_trial_fails_when_its_attempts_run_out(hasty):
    hasty.coordinator()
    worker = hasty.worker("doomed", "--gpus=0")
    job = hasty.client.submit(job_spec(1, train=(1, 1, {**resumable(hasty), "max_attempts": 1, "gpus": 1})))
    running(job, 2, "starts")
    worker.kill()
    assert job.wait(60).state == "failed"
    assert job.trial(2).reason == "no attempts left (max_attempts is 1): worker doomed was lost"
    assert_closed_by_chords(job)
    assert hasty.ledger.read.fleet().loads == {}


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


def test_a_redis_restart_kills_no_running_trial(hasty):
    hasty.coordinator()
    worker = hasty.worker("only", slots=2)
    job = hasty.client.submit(job_spec(4, 2, args=hasty.held(0, 1), train=(2, 1)))
    waiter = hasty.start("wait", job.id)
    ending, _ = running(job, 1), running(job, 2)
    until(lambda: "running" in waiter.err())
    hasty.server.kill()
    hasty.open("search", 0)
    until(lambda: not is_alive(ending.metrics["pid"]) and "cannot reach Redis" in worker.err())
    hasty.start_redis()
    until(lambda: job.summary().completions == 3)
    hasty.open("search", 1)
    assert waiter.wait(90) == 0
    assert {trial.attempts for trial in job.trials()} == {1}
    assert_follows_the_rules(job, 4)


def test_lost_messages_are_sent_again(hasty):
    job = hasty.client.submit(job_spec(2, 2, train=(2, 2, {"tool": "tensorflow"})))
    assert hasty.redis.delete("nasq.custom.cpu:9")
    hasty.worker("search")
    hasty.coordinator()
    until(lambda: hasty.redis.llen("nasq.tensorflow.cpu:3") == 2)
    hasty.redis.delete("nasq.tensorflow.cpu:3")
    hasty.worker("train", tools="tensorflow")
    assert job.wait(60).state == "succeeded"
    assert_closed_by_chords(job)


def test_repeated_messages_count_once(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.coordinator("--no-reconciler")
    job = fleet.client.submit(job_spec(3, 3, train=(3, 2, {"tool": "tensorflow", "args": {"uneven": True}})))
    for queue, count, tool in (
        ("nasq.custom.cpu:9", 3, "custom"),
        ("nasq.tensorflow.cpu:3", 2, "tensorflow"),
    ):
        until(lambda queue=queue, count=count: fleet.redis.llen(queue) == count)
        fleet.redis.lpush(queue, *fleet.redis.lrange(queue, 0, -1) * 2)
        fleet.worker(tool, slots=3, tools=tool)
    assert job.wait(60).state == "succeeded"
    assert {trial.attempts for trial in job.trials()} == {1}
    assert_follows_the_rules(job, 3)
    assert_closed_by_chords(job)


def test_a_round_whose_coordinator_died_before_publishing_is_finished_by_the_reconciler(hasty):
    hasty.worker("only")
    job = hasty.client.submit(job_spec(2, 2, train=(1, 1)))
    until(lambda: job.summary().completions == 2)
    assert hasty.redis.delete("nasq.coordinator")
    assert hasty.ledger.coordinator.fire(job.id).chord  # and never sent
    hasty.coordinator()
    assert job.wait(60).state == "succeeded"
    assert [each.closed_by for each in job.rounds()] == ["reconciler", "chord"]
    assert not hasty.redis.keys("celery-taskset-meta-*-round-1-*")


def test_a_lost_request_to_advance_is_made_up_for(hasty):
    hasty.worker("only")
    job = hasty.client.submit(job_spec(1, train=(1, 1)))
    until(lambda: hasty.redis.delete("nasq.coordinator"))
    hasty.coordinator()
    assert job.wait(60).state == "succeeded"


def test_without_faults_the_reconciler_repairs_nothing(hasty):
    coordinator = hasty.coordinator()
    hasty.worker("only")
    slow = {"function": None, "command": ["sh", "-c", "sleep 2; echo 1"], "metric_patterns": {"score": "(1)"}}
    job = hasty.run(job_spec(3, 3, job=slow, train=(2, 1)))  # the last waits in its queue for over a lease
    assert job.state == "succeeded"
    assert "Repair" not in coordinator.err()
