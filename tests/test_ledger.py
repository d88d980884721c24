"""The ledger on a real Redis, driven directly through orders of events that workers seldom produce."""

import secrets
from random import Random

import pytest

import nasq
from nasq.coordinator.faults import Fault, FaultDebouncer
from nasq.coordinator.proposer import Proposer
from nasq.ledger.members import Gpu, Member
from nasq.ledger.messages import Lease, Outcome, Progress
from nasq.ledger.url import RedisUrl
from tests.harness import job_spec, unended
from tests.rules import assert_follows_the_rules

GPUS = [Gpu(id=name, device=name) for name in "012"]
WORKER = Member(id="w", name="w", host="h", fleet="", slots=9, tools=["custom"], gpus=GPUS)


def claim(fleet, job, trial, gpus=(), token=None, lease=60):
    worker = WORKER.model_copy(update={"lease_seconds": lease})
    return fleet.ledger.worker.claim(
        job.id, trial, 0, None, worker, token or secrets.token_hex(4), list(gpus)
    )[0]


def finish(fleet, lease, value):
    outcome = (
        Outcome(state="failed", reason="broken")
        if value is None
        else Outcome(state="succeeded", score=-value)
    )
    fleet.ledger.worker.finish(lease, None, Progress(metrics={}, value=value), outcome, WORKER.store)


def test_claiming_and_finishing_can_be_repeated_after_a_lost_reply(fleet):
    job = fleet.client.submit(job_spec(2))
    lease = claim(fleet, job, 1, token="mine")
    assert claim(fleet, job, 1, token="mine") == lease
    assert not isinstance(claim(fleet, job, 1), Lease)
    finish(fleet, lease, 0.1 + 0.2)
    finish(fleet, lease, 5)
    assert (job.summary().completions, job.trial(1).value, job.trial(1).attempts) == (1, 0.1 + 0.2, 1)


@pytest.mark.parametrize("seed", range(6))
def test_any_order_of_claims_losses_cancels_and_stale_results_keeps_the_rules(fleet, seed):
    rng, ledger = Random(seed), fleet.ledger
    every, top_n = rng.randint(1, 6), rng.randint(1, 3)
    one_gpu = {"gpus": 1, "max_attempts": 2}
    job = fleet.client.submit(job_spec(40, 4, job=one_gpu, failures=99, train=(every, top_n, one_gpu)))
    advancer, leases = Proposer(ledger, fleet.connection.dispatcher), []
    for _ in range(5000):
        trials = unended(job)[:12] or [1]
        action = rng.choices(["claim", "finish", "expire", "coordinate", "cancel"], [16, 8, 1, 4, 0.3])[0]
        if action == "claim":
            if isinstance(lease := claim(fleet, job, rng.choice(trials), [rng.choice(GPUS)], lease=0), Lease):
                leases.append(lease)
        elif action == "finish" and leases:
            lease = rng.choice(leases)
            finish(fleet, lease, rng.choice([None, *range(8)]))
            if rng.random() < 0.7:
                leases.remove(lease)
        elif action == "expire":
            ledger.coordinator.expire(job.id, rng.choice(trials))
        elif action == "cancel" and job.state == "running":
            job.cancel()
            job.resume()
        elif action == "coordinate":
            advancer.advance(job.id)
            if unclosed := ledger.coordinator.survey(job.id).unclosed:
                ledger.coordinator.close(job.id, unclosed.round, unclosed.chord, "reconciler")
        summary = ledger.read.summary(job.id)
        assert summary.counts["train"]["running"] <= top_n
        assert set(ledger.read.fleet().loads.values()) <= {1000}
        if not summary.active:
            break
    assert not summary.active
    assert_follows_the_rules(job, 40)
    assert (ledger.read.fleet().loads, ledger.read.fleet().busy) == ({}, {})


def test_the_ledger_is_stamped_and_a_newer_one_is_refused_untouched(fleet):
    assert fleet.redis.get("nasq:format") == b"1"
    fleet.redis.set("nasq:format", 2)
    message = "has format 2, and this nasq reads up to format 1; upgrade nasq"
    with pytest.raises(nasq.NasqError, match=message):
        fleet.client.submit(job_spec())
    assert message in fleet.nasq("worker", "--tools=custom", status=1).err()
    assert fleet.redis.keys() == [b"nasq:format"]


def test_a_full_redis_refuses_a_job_whole_and_still_lets_jobs_be_removed(fleet):
    job = fleet.client.submit(job_spec())
    fleet.redis.config_set("maxmemory", 1)
    with pytest.raises(nasq.UnreachableError, match="takes no writes"):
        fleet.client.submit(job_spec())
    job.cancel()
    job.delete()
    assert not fleet.redis.keys("nasq:job*")


def test_no_lease_expires_until_redis_has_been_back_for_one_lease():
    watch, expired = FaultDebouncer(lease=10), [Fault("expired", "job", 1)]
    assert [second for second in range(12) if watch.due(expired, second, second)] == [10, 11]
    assert [second for second in range(20, 32) if watch.due(expired, second, second)] == [30, 31]


def test_a_lease_that_is_renewed_just_after_the_clock_jumped_is_kept():
    watch, expired = FaultDebouncer(lease=10), [Fault("expired", "job", 1)]
    assert not any(watch.due(expired if second in (20, 21) else [], second, second) for second in range(30))


def test_a_full_redis_is_an_outage_for_the_reconciler_as_it_is_for_workers(fleet):
    job = fleet.client.submit(job_spec())
    fleet.redis.config_set("maxmemory", 1)
    with pytest.raises(nasq.UnreachableError):
        fleet.ledger.coordinator.survey(job.id)


def test_a_chord_gets_one_lease_before_its_round_is_closed_for_it():
    watch, unclosed = FaultDebouncer(lease=10), [Fault("unclosed", "job", 1, "chord")]
    assert [second for second in range(5, 17) if watch.due(unclosed, second, second)] == [15, 16]


@pytest.mark.parametrize(
    ("url", "for_redis", "for_celery"),
    [
        ("unix:///run/r.sock?db=2", "unix:///run/r.sock?db=2", "redis+socket:///run/r.sock?virtual_host=2"),
        ("redis+socket:///r.sock", "unix:///r.sock?db=0", "redis+socket:///r.sock?virtual_host=0"),
        ("rediss://:p@localhost", "rediss://:p@localhost/0?ssl_cert_reqs=required", None),
    ],
)
def test_urls_are_translated(url, for_redis, for_celery):
    address = RedisUrl.parse(url)
    assert (address.for_redis, address.for_celery) == (for_redis, for_celery or for_redis)
