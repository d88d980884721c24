"""Gangs whose ranks fail, and whose workers die, leave or cannot be reached."""

import os
import signal

import psutil
import pytest

from tests.harness import command, is_alive, job_spec, until
from tests.support.rules import assert_closed_by_chords

pytestmark = pytest.mark.system


def fragile(fleet, **more):
    return {"function": "ranks:fragile", "replicas": 2, "args": fleet.held(), **more}


def pids(fleet, start):
    files = [fleet.gates / f"pid-{rank}-{start}" for rank in (0, 1)]
    until(lambda: all(file.exists() and file.read_text() for file in files))
    return [int(file.read_text()) for file in files]


def test_the_first_failure_stops_every_rank_and_is_the_reason(ready):
    expected = {
        "raises": ("failed", "KeyError: 'raises' (at ranks.py:"),
        "exits": ("failed", "exited with status 3"),
        "is killed": ("failed", "killed by SIGKILL"),
        "is ignored": ("failed", "KeyError: 'is ignored'"),
        "rejects": ("infeasible", "rejected: too big"),
    }
    three = {"function": "ranks:one_misbehaves", "replicas": 3}
    job = ready.run(job_spec(5, job=three, failures=9, space={"x": list(expected)}))
    for trial in job.trials():
        state, cause = expected[trial.params["x"]]
        place = f"rank 2 on {trial.workers[2]}: " if state == "failed" else ""
        assert (trial.state, trial.attempts, trial.reason[: len(place + cause)]) == (state, 1, place + cause)
    ready.assert_nothing_is_held()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank_is_the_reason_also_when_its_worker_is_the_last_to_notice(ready, rank):
    job = ready.client.submit(job_spec(1, job=fragile(ready)))
    ranks = pids(ready, 1)
    guard = psutil.Process(ranks[rank]).parent()
    guard.suspend()  # as if a busy machine gave it no time
    try:
        os.kill(ranks[rank], signal.SIGKILL)
        until(lambda: not is_alive(ranks[1 - rank]))
        until(lambda: ready.redis.hexists(f"nasq:job:{job.id}:trial:1", "ending"))
    finally:
        guard.resume()
    until(lambda: ready.ledger.read.attempts(job.id, 1)[0].cause)
    first = ready.ledger.read.attempts(job.id, 1)[0]
    assert first.reason.startswith(f"rank {rank} on {first.workers[rank]}: killed by SIGKILL")


def test_a_gang_times_out_whole_while_rank_0_has_long_ended(ready):
    script = "echo score=1; [ $NASQ_RANK = 0 ] || sleep 600"
    block = command("sh", "-c", script, replicas=2, timeout=1, metric_patterns={"score": r"score=(\d)"})
    trial = ready.run(job_spec(1, job=block)).trial(1)
    assert (trial.state, trial.reason) == ("failed", f"rank 1 on {trial.workers[1]}: timed out after 1 s")
    ready.assert_nothing_is_held()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_gang_whose_worker_is_killed_restarts_from_its_checkpoints(hasty, rank):
    hasty.coordinator()
    workers = {name: hasty.worker(name, f"--gpus={index}") for index, name in enumerate("abc")}
    job = hasty.client.submit(job_spec(1, train=(1, 1, fragile(hasty, gpus=1))))
    pids(hasty, 1)
    doomed = job.trial(2).workers[rank]
    workers[doomed].kill()
    pids(hasty, 2)
    hasty.open("train", 0)
    assert job.wait(60).state == "succeeded"
    trial = job.trial(2)
    assert (trial.attempts, trial.value, set(trial.workers)) == (2, 2, set("abc") - {doomed})
    assert "the peer is gone" in job.logs(2, attempt=1, rank=1 - rank)
    assert_closed_by_chords(job)
    hasty.assert_nothing_is_held()


def test_a_gang_fails_when_its_attempts_run_out(hasty):
    hasty.coordinator()
    worker = hasty.worker("doomed", slots=2)
    job = hasty.client.submit(job_spec(1, train=(1, 1, fragile(hasty, max_attempts=1))))
    pids(hasty, 1)
    worker.kill()
    assert job.wait(60).state == "failed"
    assert job.trial(2).reason == "no attempts left (max_attempts is 1): worker doomed was lost"
    assert_closed_by_chords(job)
    hasty.assert_nothing_is_held()


def test_a_worker_that_leaves_hands_the_gang_back_without_using_up_an_attempt(fleet):
    fleet.coordinator("--no-reconciler")
    workers = {name: fleet.worker(name) for name in "abcd"}
    job = fleet.client.submit(job_spec(1, train=(1, 1, fragile(fleet, max_attempts=1))))
    for start, rank in ((1, 1), (2, 0)):
        pids(fleet, start)
        workers[job.trial(2).workers[rank]].terminate()
    pids(fleet, 3)
    fleet.open("train", 0)
    assert job.wait(30).best.value == 3
    assert [job.logs(2, attempt) for attempt in (1, 2)] == ["told in time\n"] * 2
    assert_closed_by_chords(job)


def test_a_gang_placed_on_a_frozen_worker_starts_no_rank_and_moves_on(hasty):
    hasty.coordinator()
    hasty.worker("awake")
    frozen = hasty.worker("frozen")
    os.killpg(frozen.pid, signal.SIGSTOP)
    hasty.ledger.scheduler.heartbeat(
        next(each for each in hasty.ledger.read.fleet().live if each.name == "frozen")
    )
    job = hasty.client.submit(job_spec(1, job=fragile(hasty, max_attempts=1)))
    assert job.trial(1).reason == "has its 2 slots, and waits for their workers to answer"
    hasty.worker("spare")
    pids(hasty, 1)
    hasty.open("search", 0)
    trial = job.wait(60).best
    assert (trial.attempts, set(trial.workers)) == (1, {"awake", "spare"})
    os.killpg(frozen.pid, signal.SIGKILL)  # its slot may have frozen before it was tied to the worker's life


def test_ranks_that_cannot_reach_each_other_fail_with_the_address(hosts):
    hosts.ip("b", "address", "add", "10.78.0.2/24", "dev", "wire")
    hosts.worker("a")
    hosts.worker("b", "--address=10.78.0.2")
    reason = hosts.run(job_spec(1, job={"function": "ranks:run", "replicas": 2})).trial(1).reason
    assert "it cannot reach worker b at 10.78.0.2:" in reason
    assert "give that worker another --address" in reason
    assert (
        "10.9.9.9 is not this machine's"
        in hosts.nasq("worker", "--address=10.9.9.9", "--tools=custom", status=2).err()
    )
