"""Killed and frozen processes, lost and repeated messages."""

import signal
import sys

import psutil
import pytest

from tests.harness import is_alive, job_spec, resumable, running, slot_of, tree_of, until, wait_until_gone
from tests.support.rules import assert_closed_by_chords, assert_follows_the_rules
from tests.support.stepper import promote

pytestmark = pytest.mark.system


@pytest.mark.parametrize("victim", ["pool process", "guard"])
def test_a_train_trial_outlives_the_death_of_its_helpers_and_its_chord_still_closes(hasty, victim):
    hasty.coordinator()
    hasty.worker("only")
    job = hasty.client.submit(job_spec(1, train=(1, 1, resumable(hasty, detach=victim != "guard"))))
    tree = tree_of(running(job, 2, "starts"))
    (tree[0] if victim == "guard" else slot_of(tree[0])).kill()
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
    assert any(outbox.chord for outbox in promote(hasty, job))  # and never sent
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


def test_a_worker_outlives_redis_dying_while_it_holds_an_unacknowledged_message(hasty):
    hasty.coordinator()
    worker = hasty.worker("one", slots=2)
    slots = psutil.Process(worker.pid).children()
    for slot in slots:
        slot.suspend()
    job = hasty.client.submit(job_spec(1))
    until(lambda: not hasty.redis.keys("nasq.custom.cpu*") and hasty.redis.info()["blocked_clients"] == 2)
    # It must learn of the death from its subscription, while its read of the queues is still pending.
    worker.send_signal(signal.SIGSTOP)
    hasty.redis.client_kill_filter(_type="pubsub")
    hasty.server.kill()
    hasty.server.wait()
    worker.send_signal(signal.SIGCONT)
    until(lambda: "Unrecoverable" in worker.err() or "Cannot connect" in worker.err())
    assert "Unrecoverable" not in worker.err()
    assert "Deprecation" not in worker.err()
    for slot in slots:
        slot.resume()
    hasty.start_redis()
    assert job.wait(60).state == "succeeded"
    assert worker.poll() is None


HALTING_WORKER = """
import os, runpy, time
from billiard.connection import Connection

def send(self, data, send=Connection._send):
    if len(data) > 16384:  # only so long a result is written apart from its length
        open("half-written", "w").close()
        while not os.path.exists("go-on"):
            time.sleep(0.01)
        data = bytes(len(data)) if open("go-on").read() == "garbled" else data
    send(self, data)

Connection._send = send
runpy.run_module("nasq", run_name="__main__")
"""


def worker_with_a_half_written_result(fleet, slots=1):
    """A failed trial's result holds a traceback, which makes it long."""
    fleet.coordinator()
    program = [sys.executable, "-c", HALTING_WORKER]
    worker = fleet.wait_until_ready(
        fleet.start("worker", f"--slots={slots}", "--tools=custom", program=program)
    )
    fleet.run(job_spec(1, args={"values": [None]}))
    until((fleet.folder / "half-written").exists)
    return worker


def test_a_slot_outlives_redis_dying_while_its_result_is_half_read(hasty):
    worker = worker_with_a_half_written_result(hasty)
    hasty.server.kill()
    until(lambda: "Cannot connect" in worker.err())
    hasty.start_redis()
    (hasty.folder / "go-on").touch()
    assert hasty.client.submit(job_spec(2)).wait(60).state == "succeeded"


def test_a_worker_whose_event_loop_has_crashed_leaves_the_fleet(hasty):
    worker = worker_with_a_half_written_result(hasty, slots=2)
    job = hasty.client.submit(job_spec(1, args=hasty.held(0)))
    running(job, 1)
    (hasty.folder / "next").write_text("garbled")
    (hasty.folder / "next").rename(hasty.folder / "go-on")
    until(lambda: "Unrecoverable" in worker.err())
    until(lambda: not hasty.client.workers() and job.trial(1).state == "queued")
