"""The ledger on a real Redis, driven directly through orders of events that workers seldom produce."""

import re
from random import Random

import pytest

import nasq
from nasq.coordinator.faults import Fault, FaultDebouncer
from nasq.ledger.commands.queries import Queries
from nasq.ledger.url import RedisUrl
from nasq.model.lease import Lease
from nasq.model.members import WHOLE_GPU
from nasq.model.progress import Outcome, Progress
from nasq.model.rounds import Review
from nasq.policies.budget import Plan
from nasq.policies.result import Result
from nasq.policies.retry import Escalation
from nasq.spec.resources import ResourceRequest
from tests.format_support.dump import dump_redis
from tests.harness import ROOT, job_spec, unended, until
from tests.support.invariants import assert_consistent
from tests.support.rules import assert_follows_the_rules
from tests.support.stepper import BROKEN, STOPPED, WORKER, claim, coordinate, finish, place, promote

GPUS = WORKER.gpus[:3]


def test_claiming_and_finishing_can_be_repeated_after_a_lost_reply(fleet):
    job = fleet.client.submit(job_spec(2))
    lease = claim(fleet, job, 1, token="mine")
    assert claim(fleet, job, 1, token="mine").model_copy(update={"trial_age_ms": 0}) == lease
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
    leases = []
    for _ in range(5000):
        trials = unended(job)[:12] or [1]
        action = rng.choices(["claim", "finish", "expire", "coordinate", "cancel"], [16, 8, 1, 4, 0.3])[0]
        if action == "claim":
            if isinstance(lease := claim(fleet, job, rng.choice(trials), [rng.choice(GPUS)], lease=0), Lease):
                leases.append(lease)
        elif action == "finish" and leases:
            lease = rng.choice(leases)
            finish(fleet, lease, rng.choice([BROKEN, *range(8)]))
            if rng.random() < 0.7:
                leases.remove(lease)
        elif action == "expire":
            ledger.coordinator.expire(job.id, rng.choice(trials))
        elif action == "cancel" and job.state == "running":
            job.cancel()
            job.resume()
        elif action == "coordinate":
            coordinate(fleet, job)
        summary = assert_consistent(fleet, job, [WORKER])
        assert summary.counts["train"]["running"] <= top_n
        assert set(ledger.read.fleet().loads.values()) <= {WHOLE_GPU}
        if not summary.active:
            break
    assert not summary.active
    assert_follows_the_rules(job, 40)
    assert (ledger.read.fleet().loads, ledger.read.fleet().busy) == ({}, {})


def test_every_attempt_has_a_record_with_its_cause(fleet):
    job = fleet.client.submit(job_spec(1))
    finish(fleet, claim(fleet, job, 1), STOPPED)
    claim(fleet, job, 1, lease=0)
    until(lambda: fleet.ledger.coordinator.health(job.id).expired)
    fleet.ledger.coordinator.expire(job.id, 1)
    lease = claim(fleet, job, 1)
    job.cancel()
    finish(fleet, lease, 5)
    job.resume()
    finish(fleet, claim(fleet, job, 1), Outcome(cause="timeout", reason="too slow"))
    assert [(each.cause, each.state, each.reason) for each in fleet.ledger.read.attempts(job.id, 1)] == [
        ("worker_stopped", "interrupted", "its worker was stopped"),
        ("worker_lost", "interrupted", "worker w was lost"),
        ("cancelled", "interrupted", "the job was cancelled"),
        ("timeout", "failed", "too slow"),
    ]


def test_a_retry_can_give_one_trial_other_resources(fleet):
    small, large = ResourceRequest(gpus=0.5), ResourceRequest(gpus=2)
    job = fleet.client.submit(job_spec(2, job={"gpus": 0.5}))
    too_small = Outcome(cause="out_of_memory", escalation=Escalation(large))
    finish(fleet, claim(fleet, job, 1, GPUS[:1], share=0.5), too_small)
    fleet.ledger.scheduler.heartbeat(WORKER)
    leases = [fleet.connection.outboxes.claim(job.id, trial, 0, WORKER, "token") for trial in (1, 2)]
    assert [(lease.resources, len(lease.gpus)) for lease in leases] == [(large, 2), (small, 1)]
    assert sorted(fleet.ledger.read.fleet().loads.values()) == [WHOLE_GPU // 2, WHOLE_GPU, WHOLE_GPU]
    assert [each.resources for each in fleet.ledger.read.attempts(job.id, 1)] == [small, large]


def test_the_timeout_cancels_train_trials_that_were_left_to_finish_when_the_job_failed(fleet):
    job = fleet.client.submit(job_spec(4, failures=1, train=(1, 1), timeout=600))
    finish(fleet, claim(fleet, job, 1), 1)
    promote(fleet, job)
    [train] = job.trials("train")
    lease = claim(fleet, job, train.id)
    finish(fleet, claim(fleet, job, 2), BROKEN)
    assert (job.state, fleet.ledger.worker.renew(lease, Progress(), 60).status) == ("failed", "keep")
    assert not fleet.ledger.coordinator.health(job.id).overdue
    fleet.redis.hset(f"nasq:job:{job.id}", "times_out_at", 1)
    assert fleet.ledger.coordinator.health(job.id).overdue
    fleet.ledger.coordinator.time_out(job.id)
    assert (job.state, fleet.ledger.worker.renew(lease, Progress(), 60).status) == ("failed", "cancelled")
    assert job.reason.startswith("1 search trial failed")


def test_a_superseded_architecture_that_returns_to_the_top_is_promoted_again(fleet):
    spec = job_spec(3, 3, train=(1, 1))
    spec.train.skip_superseded = True
    job = fleet.client.submit(spec)
    for trial in (1, 2):
        finish(fleet, claim(fleet, job, trial), trial)
        promote(fleet, job)
    assert job.trials("train")[0].reason == "superseded: search trial 1 left the top 1"
    job.cancel()
    spec.train.max_parallel_trial_count = 3
    job.resume(update=spec)
    finish(fleet, claim(fleet, job, 3), 0)
    promote(fleet, job)
    assert (job.rounds()[2].top, job.rounds()[2].promoted) == ([2, 1, 3], [1, 3])


@pytest.mark.parametrize("last", ["failure", "cancel"])
def test_a_round_that_is_decided_after_its_job_has_ended_is_cancelled_and_can_be_resumed(fleet, last):
    job = fleet.client.submit(job_spec(4, 1, failures=1, train=(2, 1)))
    finish(fleet, claim(fleet, job, 1), 1)
    finish(fleet, claim(fleet, job, 2), BROKEN if last == "failure" else 0)
    assert job.summary().active
    job.cancel() if last == "cancel" else promote(fleet, job)
    assert not job.summary().active
    assert [(each.top, each.state) for each in job.rounds()] == [([1], "cancelled")]
    job.resume()
    assert [(trial.stage, trial.state) for trial in job.trials()[2:]] == [
        ("train", "queued"),
        ("search", "queued"),
    ]


def test_a_round_that_is_decided_late_ignores_later_completions(fleet):
    job = fleet.client.submit(job_spec(5, 5, train=(2, 1)))
    for trial, lease in enumerate([claim(fleet, job, trial) for trial in range(1, 6)], 1):
        finish(fleet, lease, trial)
    fleet.coordinator()
    until(lambda: len(job.rounds()) == 3)
    assert [each.top for each in job.rounds()] == [[2], [4], [5]]


def skipping_superseded(fleet, **train_job):
    """Submit a job with M = N = 1. Its first trial scores 1. Return it with its second trial's lease."""
    spec = job_spec(2, 2, train=(1, 1, train_job))
    spec.train.skip_superseded = True
    job = fleet.client.submit(spec)
    first, second = claim(fleet, job, 1), claim(fleet, job, 2)
    finish(fleet, first, 1)
    return job, second


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_superseded_trial_does_not_start_before_the_coordinator_has_looked(fleet, replicas):
    job, second = skipping_superseded(fleet, replicas=replicas)
    fleet.ledger.scheduler.heartbeat(WORKER)
    coordinate(fleet, job)
    if replicas > 1:
        place(fleet)
        assert job.trial(3).gate == "gathering"
    finish(fleet, second, 2)
    assert fleet.connection.outboxes.claim(job.id, 3, 0, WORKER, "token").state == "cancelled"
    assert not fleet.ledger.read.fleet().busy


@pytest.mark.parametrize("meanwhile", ["nothing", "promoted", "started"])
def test_a_budgets_plan_supersedes_no_trial_that_a_user_has_asked_for_or_that_has_started(fleet, meanwhile):
    job = fleet.client.submit(job_spec(2, 1, train=(1, 1)))
    finish(fleet, claim(fleet, job, 1), 1)
    promote(fleet, job)
    [training], facts = job.trials("train"), fleet.ledger.budget.facts(job.id)
    if meanwhile == "promoted":
        job.promote(1)
    elif meanwhile == "started":
        claim(fleet, job, training.id)
    fleet.ledger.budget.apply(job.id, Plan(supersede={training.id: "superseded"}), facts)
    assert (job.trial(training.id).state == "cancelled") == (meanwhile == "nothing")


def test_a_slow_review_spares_a_trial_that_was_promoted_after_it_began(fleet, monkeypatch):
    job, second = skipping_superseded(fleet)
    promote(fleet, job)
    review, read = Review(size=1, after=1, rounds=1, revision=job.summary().revision), Queries.candidates

    def overtaken(*arguments, **options):
        top = read(*arguments, **options)
        finish(fleet, second, 2)
        fleet.ledger.coordinator.decide_round(job.id)
        return top

    with monkeypatch.context() as patch:
        patch.setattr(Queries, "candidates", overtaken)
        fleet.ledger.coordinator.supersede(job.id, review)
    promote(fleet, job)
    assert [(each.search_trial, each.state) for each in job.trials("train")] == [
        (1, "cancelled"),
        (2, "queued"),
    ]


@pytest.mark.parametrize("before", [4, "all"])
def test_keeping_fewer_files_after_an_update_deletes_only_what_later_trials_displace(fleet, before):
    job = fleet.client.submit(job_spec(4, 1, keep=before))
    for trial, value in enumerate([9, 8, 7, 6, 0, 10], 1):
        if trial == 5:
            job.resume(update=job_spec(6, 1, keep=2))
        coordinate(fleet, job)
        finish(fleet, claim(fleet, job, trial), value)
    assert [trial.id for trial in job.trials() if trial.discarded] == [2, 5]


@pytest.mark.parametrize("is_updated", [False, True])
def test_an_attempt_starts_with_earlier_metrics_unless_the_job_was_updated(fleet, is_updated):
    job = fleet.client.submit(job_spec(1))
    lease = claim(fleet, job, 1)
    fleet.ledger.worker.renew(lease, Progress(result=Result({"score": 0.9}), value=0.9), 60)
    job.cancel()
    job.resume(update=job_spec(1, args={"epochs": 2}) if is_updated else None)
    finish(fleet, lease, 0.9)
    assert claim(fleet, job, 1).metrics == ({} if is_updated else {"score": 0.9})


@pytest.mark.parametrize(
    "outcome",
    [
        Outcome(cause="succeeded"),
        Outcome(cause="succeeded", score=float("nan")),
        Outcome(cause="trial_error"),
    ],
)
def test_a_malformed_request_is_refused_before_anything_is_written(fleet, outcome):
    job = fleet.client.submit(job_spec(1))
    lease = claim(fleet, job, 1)
    before = dump_redis(fleet.redis)
    with pytest.raises(ValueError, match=r"needs a score|cannot be ranked by nan|needs a reason"):
        finish(fleet, lease, outcome)
    assert dump_redis(fleet.redis) == before


def test_an_error_in_the_script_names_its_file_and_line(fleet):
    job = fleet.client.submit(job_spec(1))
    lease = claim(fleet, job, 1)
    fleet.redis.set(f"nasq:job:{job.id}:completed", "not a list")
    with pytest.raises(nasq.NasqError, match="WRONGTYPE") as raised:
        finish(fleet, lease, 1)
    file, line = re.search(r"(lua/[\w/]+\.lua):(\d+)", str(raised.value)).groups()
    assert "':completed'" in (ROOT / "nasq" / "ledger" / file).read_text().splitlines()[int(line) - 1]


def test_the_ledger_is_stamped_and_a_newer_one_is_refused_untouched(fleet):
    assert fleet.redis.get("nasq:format") == b"3"
    fleet.redis.set("nasq:format", 4)
    message = "has format 4, and this nasq reads up to format 3; upgrade nasq"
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
        fleet.ledger.coordinator.health(job.id)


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


def test_every_function_that_the_script_takes_from_a_module_is_defined():
    """luacheck does not look inside modules."""
    source = "".join(path.read_text() for path in (ROOT / "nasq" / "ledger" / "lua").rglob("*.lua"))
    defined = re.findall(r"^function ([A-Z]\w+\.\w+)\(", source, re.MULTILINE)
    assert set(re.findall(r"\b([A-Z]\w+\.\w+)\(", source)) <= {*defined, "Store.call"}
