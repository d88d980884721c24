"""Redis comes back from an older copy, or its clock goes back."""

import pytest

from nasq.coordinator.proposer import Proposer
from nasq.model.progress import Progress
from tests.harness import job_spec, unended
from tests.support.stepper import WORKER, claim, finish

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
