"""Changes to running jobs in the ledger, at moments that real workers seldom hit."""

import numpy
import pytest

from nasq.model.progress import Progress
from nasq.policies.budget_facts import Plan
from nasq.scheduling.scheduler import preempt
from tests.harness import job_spec
from tests.support.stepper import BROKEN, claim, finish, member


def stop_search(fleet, job):
    fleet.ledger.budget.apply(job.id, Plan(stop_sampling="deadline"), fleet.ledger.budget.facts(job.id))


def has_stopped(fleet, job):
    return fleet.ledger.budget.facts(job.id).sampling_stopped


def test_a_search_starts_again_only_if_the_budget_that_stopped_it_is_raised(fleet):
    job = fleet.client.submit(job_spec(9, 2, job={"gpus": 1}, deadline="2h", max_gpu_hours=5))
    claim(fleet, job, 1, member().gpus[:1])
    stop_search(fleet, job)
    for change in ({"deadline": "1h"}, {"max_gpu_hours": 6}, {"priority": 1}):
        job.update(**change)
        assert has_stopped(fleet, job)
    job.update(deadline="3h")
    assert [trial.state for trial in job.trials()] == ["running", "queued"]


def test_a_search_with_nothing_left_stays_stopped_so_that_its_leaders_are_trained(fleet):
    job = fleet.client.submit(job_spec(2, 2, train=(9, 2), deadline="2h"))
    finish(fleet, claim(fleet, job, 1), 1)
    claim(fleet, job, 2)
    stop_search(fleet, job)
    job.update(deadline="3h")
    assert has_stopped(fleet, job)


def test_nothing_is_preempted_for_room_that_a_cancelled_trial_is_leaving(fleet):
    outboxes, worker = fleet.connection.outboxes, member(slots=2, gpus=0)
    fleet.ledger.scheduler.heartbeat(worker)
    low = fleet.client.submit(job_spec(1, 1))
    lease = outboxes.claim(low.id, 1, 0, worker, "low")
    high = fleet.client.submit(job_spec(3, 1, priority=1))
    outboxes.claim(high.id, 1, 0, worker, "high")
    high.cancel(trial=1)
    assert high.trial(2).gate == "parked"
    preempt(fleet.ledger, "")
    assert fleet.ledger.worker.renew(lease, Progress(), 60).status == "keep"
    high.update(parallel=2)
    preempt(fleet.ledger, "")
    assert fleet.ledger.worker.renew(lease, Progress(), 60).status == "preempted"


@pytest.mark.parametrize("no", [0, numpy.False_])
def test_resuming_takes_any_false_value_as_false(fleet, no):
    job = fleet.client.submit(job_spec(2, 2))
    finish(fleet, claim(fleet, job, 1), BROKEN)
    job.cancel()
    job.resume(retry_failed=no, keep_checkpoints=no)
    assert [trial.state for trial in job.trials()] == ["failed", "queued"]


def test_a_log_is_found_by_numpys_numbers(fleet):
    job = fleet.client.submit(job_spec(1))
    fleet.ledger.worker.renew(claim(fleet, job, 1), Progress(log_tail=b"text", log_end=4), 60)
    assert job.logs(1, attempt=numpy.int64(1), rank=numpy.int64(0)) == "text"
