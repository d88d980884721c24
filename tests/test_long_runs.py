"""What a long run meets: an older copy of Redis, a clock that goes back, long curves and long queues."""

import threading

import pytest

from nasq.coordinator.job_threads import JobThreads
from nasq.coordinator.proposer import Proposer
from nasq.model.members import Member
from nasq.model.progress import Progress
from tests.harness import job_spec, running, unended, until
from tests.stepper import BROKEN, WORKER, claim, finish
from tests.trials.weekend import curve

HOUR_MS = 3_600_000


def complete(fleet, job, proposer, count):
    for _ in range(count):
        finish(fleet, claim(fleet, job, unended(job)[0]), 1.0)
        proposer.propose(job.id)


@pytest.mark.parametrize("grown_again", [0, 12])
def test_a_sampler_forgets_the_history_that_redis_has_lost(fleet, grown_again):
    job, proposer = (
        fleet.client.submit(job_spec(20, 2, size=20, algorithm="evolution")),
        Proposer(fleet.ledger),
    )
    complete(fleet, job, proposer, 3)
    copy = {key: fleet.redis.dump(key) for key in fleet.redis.keys("nasq:*")}
    complete(fleet, job, proposer, 10)
    fleet.redis.flushdb()
    for key, value in copy.items():
        fleet.redis.restore(key, 0, value)
    job.enqueue({"x": max(set(range(20)) - {trial.params["x"] for trial in job.trials()})})
    complete(fleet, job, Proposer(fleet.ledger), grown_again)  # by another coordinator
    complete(fleet, job, proposer, 17 - grown_again)
    assert (job.state, list(job.summary().doubts)) == ("succeeded", ["tie"])
    assert sorted(trial.params["x"] for trial in job.trials()) == list(range(20))


def test_a_clock_that_goes_back_keeps_no_dead_workers_trial_running(fleet):
    job = fleet.client.submit(job_spec(2, 2))
    fleet.ledger.scheduler.heartbeat(WORKER)
    _, alive = claim(fleet, job, 1), claim(fleet, job, 2)
    for key in (f"nasq:job:{job.id}:leases", "nasq:members:expiry"):  # as if set before the clock went back
        for member in fleet.redis.zrange(key, 0, -1):
            fleet.redis.zincrby(key, HOUR_MS, member)
    fleet.ledger.worker.renew(alive, Progress(), 60)
    assert fleet.ledger.coordinator.health(job.id).expired == [1]
    assert fleet.ledger.read.fleet().gone == [WORKER]
    for trial in (1, 2):
        fleet.ledger.coordinator.expire(job.id, trial)
    assert [trial.state for trial in job.trials()] == ["queued", "running"]


def test_a_cancelled_job_takes_its_messages_out_of_the_queue(fleet):
    job, waiting = fleet.client.submit(job_spec(50, 50)), fleet.connection.outboxes.dispatcher.waiting
    job.cancel(trial=2)
    assert waiting("", "nasq.custom.cpu") == {f"{job.id}-{n}" for n in range(1, 51) if n != 2}
    job.cancel()
    assert not waiting("", "nasq.custom.cpu")


def test_the_scheduler_reads_only_the_head_of_each_jobs_pending_trials(fleet):
    fleet.ledger.scheduler.heartbeat(Member(id="w", name="w", host="w", fleet="", slots=5))
    long, short = (fleet.client.submit(job_spec(n, n, job={"replicas": 2})) for n in (60, 2))
    pending = fleet.ledger.read.fleet(with_pending=True).pending
    assert [each.job for each in pending] == [long.id] * 8 + [short.id] * 2


def test_completions_share_one_request_to_the_coordinator(fleet):
    job = fleet.client.submit(job_spec(30, 4, algorithm="bayes"))
    key = f"nasq:job:{job.id}"

    def asks_after_a_completion():
        lease = claim(fleet, job, unended(job)[0])
        if fleet.redis.hexists(key, "asked_at"):
            fleet.redis.hset(key, "asked_at", fleet.redis.time()[0] * 1000 + 500)  # however slow this test is
        return fleet.ledger.worker.finish(lease, Progress(), BROKEN, "none")[1].advance is not None

    fleet.ledger.coordinator.round_work(job.id)
    assert [asks_after_a_completion() for _ in range(3)] == [True, False, False]
    fleet.ledger.coordinator.round_work(job.id)
    assert asks_after_a_completion()


def test_a_slow_job_delays_no_other_and_its_requests_are_merged():
    calls, release = [], threading.Event()

    def work(job):
        calls.append(job)
        if job == "slow":
            release.wait(60)

    threads = JobThreads(work)
    threads.request("slow")
    until(lambda: calls)
    for job in ("slow", "slow", "quick"):
        threads.request(job)
    until(lambda: calls == ["slow", "quick"])
    release.set()
    until(lambda: not threads.is_busy("slow"))
    assert calls == ["slow", "quick", "slow"]


def bytes_in_redis(fleet, job):
    keys = fleet.redis.keys(f"nasq:job:{job.id}:trial:1*")
    return sum(fleet.redis.memory_usage(key, samples=0) for key in keys)


def test_long_curves_leave_redis_and_still_open_whole(fleet, caplog):
    fleet.worker("one", slots=2)
    by_batch = {"function": "weekend:reports_by_batch"}
    short, long = (fleet.run(job_spec(1, job=by_batch, args={"steps": steps})) for steps in (500, 10_000))
    gang = fleet.run(job_spec(1, job=by_batch | {"replicas": 2}, args={"steps": 500}))
    assert gang.steps(1) == curve(500)
    resumed = fleet.client.submit(job_spec(1, job=by_batch, args=fleet.held(steps=10_000)))
    running(resumed, 1)
    until(lambda: len(resumed.steps(1)) == 5000)
    resumed.cancel()
    resumed.resume()
    resumed.wait(60)
    expected = curve(10_000)
    assert long.steps(1) == expected
    assert resumed.steps(1) == expected | {0: expected[0] | {"waiting": 1}}
    assert max(bytes_in_redis(fleet, job) for job in (long, resumed)) < 50_000

    (fleet.folder / "home" / "artifacts").rename(fleet.folder / "elsewhere")
    assert short.steps(1) == curve(500)
    assert not caplog.text
    some = long.steps(1)
    assert 500 < len(some) < 10_000
    assert some[9999] == expected[9999]
    assert "some steps of trial 1 are left out" in caplog.text


def test_files_that_the_client_cannot_reach_are_deleted_by_their_worker(hasty):
    elsewhere = hasty.folder / "other-machine"
    hasty.worker("far", env={"NASQ_ARTIFACTS": str(elsewhere)})
    job = hasty.run(job_spec(2))
    assert (elsewhere / job.id).exists()
    assert "files that this machine cannot reach, from worker far" in hasty.nasq("delete", job.id).err()
    until(lambda: not (elsewhere / job.id).exists() and not hasty.redis.keys("nasq:discards:*"))


@pytest.mark.parametrize(("train_values", "advises"), [([3, 2, 1, None], False), ([1, 2, 3, None], True)])
def test_show_advises_training_the_leader_unless_the_search_values_mislead(ready, train_values, advises):
    job = ready.run(
        job_spec(4, args={"values": [10, 20, 30, 40]}, train=(4, 4, {"args": {"values": train_values}}))
    )
    shown = ready.nasq("show", job.id).out()
    assert "nasq download" not in shown
    assert (f"To train it: nasq promote {job.id} 4" in shown) == advises
    assert ("nasq promote" in ready.nasq("download", job.id, f"best-{job.id}").err()) == advises
