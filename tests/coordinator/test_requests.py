"""Requests to the coordinator are merged, and one job's delay no other's."""

import threading

from nasq.coordinator.job_threads import JobThreads
from nasq.model.progress import Progress
from tests.harness import job_spec, unended, until
from tests.support.stepper import BROKEN, claim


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
