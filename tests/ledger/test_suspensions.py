"""How the ledger suspends, continues and stops search trials. The tests make the policy's decisions."""

import math

import pytest

from nasq.client.warm_start import earlier_results
from nasq.coordinator import stopping
from nasq.coordinator.proposer import Proposer, _JobSampler
from nasq.errors import InputError
from nasq.model.progress import Outcome, Progress
from nasq.policies.stopping.facts import most_suspended
from nasq.samplers.base import Curve
from tests.harness import causes, job_spec
from tests.support.decisions import SUSPENDED, Reading, due, modelled, reach, suspend
from tests.support.invariants import assert_consistent
from tests.support.stepper import BROKEN, LOST, STOPPED, WORKER, claim, finish

PREDICTED = "for its curve up to step 2: predicted to end at 0.81 (0.78 to 0.84)"
WHY_SUSPENDED = "suspended for its curve up to step 2"


def x(*values):
    return [{"x": value} for value in values]


def status(fleet, lease):
    return fleet.ledger.worker.renew(lease, Progress(), 99).status


def with_one_suspended(fleet, count=9, **options):
    """A job of one trial at a time, in which trial 1 is suspended, and trial 2 waits for a worker."""
    job = fleet.client.submit(modelled(count, 1, **options))
    suspend(fleet, job, 1, next=x(50))
    return job


def test_a_suspended_trial_frees_its_place_and_continues_without_using_an_attempt(fleet):
    job = with_one_suspended(fleet, job={"max_attempts": 1})
    trial, summary = job.trial(1), assert_consistent(fleet, job, [WORKER])
    assert (trial.state, trial.suspended, trial.reason) == ("queued", True, WHY_SUSPENDED)
    assert (trial.outlook.value, trial.discarded, causes(fleet, job, 1)) == (0.81, False, ["suspended"])
    assert (summary.suspended, summary.completions, job.trial(2).gate) == (1, 0, "sent")
    assert claim(fleet, job, 1).state == "queued"  # a repeated message does not start it
    second = claim(fleet, job, 2)
    assert not fleet.ledger.read.depths(None)
    assert "search stage" not in job.reason  # although no worker is running
    Reading(fleet, job).decide(next=[1, *x(51)])
    finish(fleet, second, 0.5)
    finish(fleet, claim(fleet, job, 1), 0.9)
    assert (job.trial(1).state, job.trial(1).outlook, job.summary().suspended) == ("succeeded", None, 0)
    assert job.trial(3).params == {"x": 51}


def test_the_coordinator_is_asked_once_for_the_changes_that_come_before_it_reads(fleet):
    job = fleet.client.submit(modelled(9, 2))
    first, second = claim(fleet, job, 1), claim(fleet, job, 2)
    for values in ([0.1], [0.1, 0.2]):
        fleet.ledger.coordinator.round_work(job.id)
        assert reach(fleet, first, *values).outbox.advance
        assert not reach(fleet, second, *values).outbox.advance
        fleet.ledger.coordinator.round_work(job.id)
        assert not Reading(fleet, job).decide(next=x(50, 51)).advance
        renewal = reach(fleet, first, *values)
        assert (renewal.judged_step, renewal.outbox.advance) == (len(values), None)


def test_a_change_that_comes_during_a_decision_is_decided_on_next(fleet):
    job = fleet.client.submit(modelled(9, 2))
    due(fleet, job, 1)
    reading = Reading(fleet, job)
    due(fleet, job, 2)
    fleet.ledger.coordinator.round_work(job.id)
    assert reading.decide().advance


@pytest.mark.parametrize(
    ("outcome", "state", "cause"),
    [
        (LOST, "queued", "suspended"),
        (STOPPED, "queued", "suspended"),
        (0.9, "succeeded", "succeeded"),
        (BROKEN, "failed", "trial_error"),
        (Outcome(cause="infeasible", reason="too large"), "infeasible", "infeasible"),
    ],
)
def test_only_a_result_or_its_own_error_keeps_a_trial_from_being_suspended(fleet, outcome, state, cause):
    job = fleet.client.submit(modelled(9, 1, job={"max_attempts": 1}))
    lease = due(fleet, job, 1)
    Reading(fleet, job).decide(suspend=[1])
    assert status(fleet, lease) == "suspended"
    finish(fleet, lease, outcome)
    assert (job.trial(1).state, causes(fleet, job, 1)) == (state, [cause])
    assert assert_consistent(fleet, job, [WORKER]).suspended == (state == "queued")


def test_a_trial_that_is_still_stopping_keeps_its_place_among_the_next_and_starts_once(fleet):
    job = fleet.client.submit(modelled(9, 2))
    stopping, other = due(fleet, job, 1), claim(fleet, job, 2)
    Reading(fleet, job).decide(suspend=[1])
    reach(fleet, other, 0.1)
    reading = Reading(fleet, job)
    assert ([each.state for each in reading.facts.unfinished], reading.facts.room) == (
        ["suspended", "running"],
        1,
    )
    reading.decide(next=[1, 1, *x(50, 51)])
    finish(fleet, other, 0.5)
    assert (job.trial(1).state, job.trial(3).params) == ("running", {"x": 50})
    finish(fleet, stopping, SUSPENDED)
    assert [trial.gate for trial in job.trials()] == ["sent", None, "sent"]
    assert_consistent(fleet, job, [WORKER])


def test_a_suspended_trial_that_is_stopped_is_counted_once_opens_a_round_and_loses_its_files(fleet):
    job = with_one_suspended(fleet, train=(2, 1))
    finish(fleet, claim(fleet, job, 2), 0.5)
    reading = Reading(fleet, job)
    assert reading.decide(stop=[1]).undecided == job.id
    reading.decide(stop=[1])
    trial, summary = job.trial(1), assert_consistent(fleet, job, [WORKER])
    assert (trial.state, trial.reason, trial.completion) == ("stopped", f"stopped early {PREDICTED}", 2)
    assert (summary.completions, summary.suspended, summary.saved_seconds) == (2, 0, 50)
    assert fleet.ledger.worker.take_discards(WORKER.store) == [(job.id, 1)]


def test_the_search_ends_only_when_none_is_suspended_and_a_worker_is_then_sent_for_the_files(fleet):
    job = with_one_suspended(fleet, count=2)
    finish(fleet, claim(fleet, job, 2), 0.5)
    assert job.state == "running"
    [message] = Reading(fleet, job).decide(stop=[1]).deliveries
    assert (job.state, message.trial, message.queue) == ("succeeded", 1, "nasq.custom.cpu")


def test_retention_never_takes_the_files_of_a_suspended_trial(fleet):
    job = with_one_suspended(fleet, keep=1)
    for trial in (2, 3, 4):
        Reading(fleet, job).decide(next=x(50 + trial))
        finish(fleet, claim(fleet, job, trial), trial)
    assert [trial.id for trial in job.trials() if trial.discarded] == [2, 3]


def test_of_two_decisions_on_one_reading_only_the_first_counts(fleet):
    job = fleet.client.submit(modelled(9, 1))
    lease = due(fleet, job, 1)
    first, second = Reading(fleet, job), Reading(fleet, job)
    first.decide()
    second.decide(stop=[1])
    assert status(fleet, lease) == "keep"


def test_a_trial_that_has_continued_or_restarted_since_the_reading_is_not_stopped(fleet):
    job = with_one_suspended(fleet)
    second = claim(fleet, job, 2)
    Reading(fleet, job).decide(next=[1])
    reach(fleet, second, 0.1)
    reading = Reading(fleet, job)
    finish(fleet, second, 0.5)
    reading.decide(stop=[1])
    first = due(fleet, job, 1)
    reach(fleet, first, 0.1, 0.2, 0.3)
    reading = Reading(fleet, job)
    finish(fleet, first, STOPPED)
    again = claim(fleet, job, 1)
    reading.decide(stop=[1])
    assert status(fleet, again) == "keep"


def test_a_decision_on_a_history_that_redis_has_lost_is_dropped(fleet):
    job = fleet.client.submit(modelled(9, 2))
    lease = due(fleet, job, 1)
    copy = {key: fleet.redis.dump(key) for key in fleet.redis.keys("nasq:*")}
    finish(fleet, claim(fleet, job, 2), 0.9)
    reading = Reading(fleet, job)
    fleet.redis.flushdb()
    for key, value in copy.items():
        fleet.redis.restore(key, 0, value)
    reading.decide(stop=[1])
    assert status(fleet, lease) == "keep"


def test_a_trial_goes_on_if_it_has_no_checkpoint_or_too_many_are_suspended(fleet):
    job, bound = fleet.client.submit(modelled(99, 1)), most_suspended(1)
    for trial in range(1, bound + 1):
        suspend(fleet, job, trial, next=x(50 + trial))
    last = due(fleet, job, bound + 1)
    Reading(fleet, job).decide(suspend=[last.trial])
    assert status(fleet, last) == "keep"
    reach(fleet, last, 0.1, 0.2, 0.3, has_checkpoint=False)
    Reading(fleet, job).decide(suspend=[last.trial], stop=[1])
    assert status(fleet, last) == "keep"
    reach(fleet, last, 0.1, 0.2, 0.3, 0.4)
    Reading(fleet, job).decide(suspend=[last.trial])
    assert status(fleet, last) == "suspended"


def test_a_cancelled_job_has_no_suspended_trial_and_gets_it_back_when_resumed(fleet):
    job = with_one_suspended(fleet)
    job.cancel()
    assert (job.trial(1).state, assert_consistent(fleet, job, [WORKER]).suspended) == ("cancelled", 0)
    job.resume()
    assert (job.trial(1).reason, job.trial(2).gate) == (WHY_SUSPENDED, "sent")
    assert assert_consistent(fleet, job, [WORKER]).suspended == 1
    job.cancel(1)
    assert (job.trial(1).state, assert_consistent(fleet, job, [WORKER]).suspended) == ("cancelled", 0)


def test_under_a_new_version_a_suspended_trial_starts_over(fleet):
    job = with_one_suspended(fleet)
    job.cancel()
    job.resume(update=modelled(9, 1, args={"epochs": 2}))
    first = Reading(fleet, job).facts.unfinished[0]
    assert (first.state, first.curve, first.can_resume) == ("waiting", Curve(), False)
    assert (claim(fleet, job, 1).judged_step, job.trial(1).outlook) == (None, None)


def test_a_job_can_be_resumed_without_the_model_and_with_it(fleet):
    job, proposer = with_one_suspended(fleet, count=4, size=51), Proposer(fleet.ledger)
    proposer.propose(job.id)
    for spec, trials in ((job_spec(4, 1, size=51), [1]), (modelled(4, 1, size=51), [2, 3, 4])):
        job.cancel()
        job.resume(update=spec)
        for trial in trials:
            proposer.propose(job.id)
            finish(fleet, claim(fleet, job, trial), trial)
    assert job.state == "succeeded"


def test_a_paused_job_judges_its_running_trials_and_continues_none(fleet):
    job = with_one_suspended(fleet)
    second = claim(fleet, job, 2)
    job.pause()
    reach(fleet, second, 0.1)
    Reading(fleet, job).decide(suspend=[2], next=[1])
    finish(fleet, second, SUSPENDED)
    Reading(fleet, job).decide(next=[1])
    assert (job.summary().suspended, Reading(fleet, job).page.wanted) == (2, False)
    job.resume()
    assert [trial.gate for trial in job.trials()] == ["sent", "suspended"]


def test_a_lower_parallel_limit_leaves_suspended_trials_alone(fleet):
    job = fleet.client.submit(modelled(9, 3))
    suspend(fleet, job, 3, next=x(50))
    job.update(parallel=1)
    assert [trial.gate for trial in job.trials()] == ["sent", "held", "suspended", "held"]


def test_with_a_measure_stage_a_continued_trial_goes_before_those_that_are_measured(fleet):
    job = fleet.client.submit(modelled(9, 1, measure={"job": {"command": ["true"]}}))
    finish(fleet, claim(fleet, job, 1), {"size": 1})
    lease = due(fleet, job, 2)
    Reading(fleet, job).decide(suspend=[2], next=x(50, 51, 52))
    finish(fleet, lease, SUSPENDED)
    finish(fleet, claim(fleet, job, 3), {"size": 1})
    waiting = {trial.stage: trial.id for trial in job.trials(state="queued") if trial.gate == "sent"}
    finish(fleet, claim(fleet, job, waiting["measure"]), {"size": 1})
    reading = Reading(fleet, job)
    states = [(trial.first_trial, trial.state) for trial in reading.facts.unfinished]
    assert states == [(1, "suspended"), (3, "waiting"), (waiting["measure"], "waiting")]
    reading.decide(next=[2, *x(52)])
    finish(fleet, claim(fleet, job, waiting["search"]), 0.5)
    assert_consistent(fleet, job, [WORKER])
    assert [trial.gate for trial in job.trials("search")] == ["sent", None, "held"]


@pytest.mark.parametrize("has_ended", [False, True])
@pytest.mark.parametrize(("steps", "believed"), [(2, 3), (3, 3), (5, None)])
def test_a_max_step_that_a_trial_has_passed_is_not_believed(fleet, has_ended, steps, believed):
    job = fleet.client.submit(modelled(9, 2, max_step=3))
    lease = claim(fleet, job, 1)
    reach(fleet, lease, *range(steps))
    if has_ended:
        finish(fleet, lease, 0.5)
    sampler = _JobSampler(fleet.ledger, job.id)
    page = sampler._read_history()
    assert stopping.facts_of(page.search, 9, job.spec, sampler._longest_ended).max_step == believed


def test_whoever_asks_for_suspended_trials_is_told_their_state(fleet):
    with pytest.raises(InputError, match="a suspended trial has the state 'queued'"):
        with_one_suspended(fleet).trials(state="suspended")


def history_of(fleet, job):
    sampler = _JobSampler(fleet.ledger, job.id)
    assert sampler._read_history().wanted
    return sampler._history


def test_the_sampler_and_a_warm_start_get_a_stopped_trials_prediction_and_never_its_last_value(fleet):
    job = with_one_suspended(fleet)
    second = claim(fleet, job, 2)
    Reading(fleet, job).decide(stop=[1])
    reach(fleet, second, math.nan, 0.3)
    fleet.ledger.worker.renew(second, Progress(prune="it has pruned itself"), 99)
    finish(fleet, second, Outcome(cause="pruned"))
    predicted, without = history_of(fleet, job).results
    assert (predicted.metrics, predicted.curve) == ({"score": 0.81}, Curve(((1, 0.1), (2, 0.2)), 2, 1))
    assert (without.metrics, math.isnan(without.curve.points[0][1])) == ({}, True)
    warm = earlier_results(job_spec(warm_start=job.id), fleet.ledger.read)
    assert [result.metrics for result in warm] == [{"score": 0.81}]


def test_the_sampler_of_any_job_learns_what_trials_cost_and_whether_that_matters(fleet):
    job = fleet.client.submit(job_spec(9, 1, algorithm="evolution"))
    finish(fleet, claim(fleet, job, 1), STOPPED)
    finish(fleet, claim(fleet, job, 1), 0.5)
    history = history_of(fleet, job)
    curve = history.results[0].curve
    assert (curve.seconds, curve.starts, history.has_budget) == (
        pytest.approx(job.trial(1).seconds),
        2,
        False,
    )
    job.update(deadline="1h")
    assert history_of(fleet, job).has_budget


def test_a_job_whose_policy_raises_continues_its_suspended_trials_and_says_so(fleet, monkeypatch):
    job = with_one_suspended(fleet)
    second = due(fleet, job, 2)
    monkeypatch.setattr("nasq.policies.stopping.policy.StoppingPolicy.decide", lambda *_: 1 / 0)
    Proposer(fleet.ledger).propose(job.id)
    assert "the sampler has failed once, and those proposals were drawn at random (ZeroDivision" in job.reason
    assert reach(fleet, second, 0.1, 0.2).judged_step == 2
    finish(fleet, second, 0.5)
    finish(fleet, claim(fleet, job, 1), 0.5)
    Proposer(fleet.ledger).propose(job.id)
    assert job.trial(3).gate == "sent"


def test_a_space_that_runs_out_ends_the_search_once_every_architecture_has_ended(fleet):
    job, proposer = fleet.client.submit(modelled(9, 2, size=3, algorithm="random")), Proposer(fleet.ledger)
    suspend(fleet, job, 1)
    while job.state == "running":
        proposer.propose(job.id)
        for trial in [trial for trial in job.trials(state="queued") if not trial.suspended]:
            finish(fleet, claim(fleet, job, trial.id), trial.id)
    assert job.reason.startswith("every architecture of the space was tried")
    assert sorted(trial.params["x"] for trial in job.trials() if trial.completion) == [0, 1, 2]
