"""The baseline and confirmations in the ledger, in orders of events that a test chooses."""

from random import Random

import pytest

import nasq
from nasq.cli.notes import note_on_best
from nasq.display.verdict import verdict_sentence
from nasq.notices.text import compose
from nasq.pilot.job import pilot_of
from nasq.policies.budget_facts import Plan
from nasq.worker.attempt.outcome.outcomes import infeasible
from tests.harness import job_spec, unended
from tests.ledger.test_fuzz import Simulation
from tests.ledger.test_fuzz_by_hand import ByHand
from tests.support.stepper import BROKEN, claim, coordinate, finish


def submit(fleet, count=4, top=2, seeds=3, **more):
    """A grid over x. A `baseline` is the first of the `count`."""
    spec = job_spec(count, 1, train=(99, top), **more)
    spec.train.seeds = seeds
    return fleet.client.submit(spec)


def usual(trial):
    """Score 10 times x, or 5 without one. The seed moves that a little."""
    return 10 * trial.params.get("x", 0.5) + Random(f"{trial.params} {trial.replicate}").random() / 10


def play(fleet, job, result=usual, until=lambda: False):
    """Run a job's trials one at a time, until it has nothing left to do or the condition holds."""
    for _ in range(500):
        coordinate(fleet, job)
        if until() or not job.summary().active:
            return job.summary()
        for trial in [each for each in job.trials(state="queued") if each.gate in ("sent", "parked")][:1]:
            finish(fleet, claim(fleet, job, trial.id), result(trial))
    raise AssertionError("the job does not end")


def xs_and_seeds(job):
    return [(job.trial(each.search_trial).params.get("x"), len(each.trials)) for each in job.finalists()]


def sentence(job):
    return verdict_sentence(job.summary(), job.finalists(), "score")


def test_the_best_baseline_takes_no_place_of_the_top_and_is_trained_once(fleet):
    job = submit(fleet, seeds=1, baseline={"x": 50}, keep=1)
    play(fleet, job)
    assert [(trial.params["x"], trial.baseline) for trial in job.trials("train")] == [
        (50, True),
        (2, False),
        (1, False),
    ]
    assert {trial.params["x"] for trial in job.trials("search") if not trial.discarded} == {50, 2, 1}
    assert xs_and_seeds(job) == [(50, 1), (2, 1), (1, 1)]


def test_a_lucky_first_training_does_not_win(fleet):
    def result(trial):
        is_lucky = (trial.stage, trial.replicate, trial.params["x"]) == ("train", 0, 2)
        return usual(trial) + 15 * is_lucky

    job = submit(fleet, seeds=4)
    play(fleet, job, result)
    assert xs_and_seeds(job) == [(3, 4), (2, 4)]
    assert max(job.trials("train"), key=lambda trial: trial.value).params == {"x": 2}
    assert job.best().params == job.best(min={"score": 0}).params == {"x": 3}
    assert job.front() == [job.best()]


def test_a_front_is_that_of_the_finalists_means(fleet):
    def result(trial):
        x = trial.params["x"]
        is_unlucky = x == 1 and trial.replicate
        return {"score": usual(trial), "cost": 9.0 if is_unlucky else float(x)}

    job = submit(fleet, count=3, top=3, objectives=[{"name": "cost", "goal": "minimize"}])
    play(fleet, job, result)
    assert xs_and_seeds(job) == [(2, 3), (1, 3), (0, 3)]
    assert [trial.params["x"] for trial in job.front()] == [2, 0]


def test_a_failed_repeat_is_replaced_and_starts_no_runner_up(fleet):
    def result(trial):
        return BROKEN if (trial.params["x"], trial.replicate) == (3, 1) else usual(trial)

    job = submit(fleet)
    summary = play(fleet, job, result)
    assert (summary.state, summary.doubts) == ("succeeded", {})
    assert xs_and_seeds(job) == [(3, 3), (2, 3)]
    assert {trial.params["x"] for trial in job.trials("train")} == {2, 3}
    assert sentence(job).endswith("The training of the winner had no success with 1 of 4 seeds.")


def test_an_architecture_that_fails_with_most_seeds_does_not_win(fleet):
    def result(trial):
        return infeasible("too slow") if trial.replicate and trial.params["x"] == 3 else usual(trial)

    job = submit(fleet)
    assert play(fleet, job, result).state == "succeeded"
    assert xs_and_seeds(job) == [(2, 3), (3, 1)]
    assert "had no success" in sentence(job)
    assert "leads" not in sentence(job)


def test_a_baseline_that_fails_is_a_doubt_until_it_has_run_again(fleet):
    job = submit(fleet, baseline={})
    summary = play(fleet, job, lambda trial: BROKEN if trial.baseline else usual(trial))
    assert "the baseline had no success, so nothing is compared with it (trial 1: broken)" in summary.reason
    assert job.trial(summary.verdict.against).params == {"x": 1}
    job.resume(retry_failed=True)
    summary = play(fleet, job)
    assert (summary.doubts, job.trial(summary.verdict.against).baseline) == ({}, True)


def test_confirming_trains_a_baseline_again_whose_training_has_failed(fleet):
    job = submit(fleet, seeds=1, baseline={})
    play(fleet, job, lambda trial: BROKEN if trial.baseline and trial.stage == "train" else usual(trial))
    assert len(job.trials("train")) == 3
    job.confirm(2)
    assert play(fleet, job).verdict.against == 1
    assert xs_and_seeds(job) == [(2, 2), (1, 2), (None, 2)]


def test_a_confirmation_that_is_cancelled_goes_on_where_it_was(fleet):
    job = submit(fleet)
    play(fleet, job, until=lambda: job.summary().counts["train"]["succeeded"] == 3)
    job.cancel()
    assert not job.summary().active
    job.resume()
    assert play(fleet, job).state == "succeeded"
    assert sorted(trial.replicate for trial in job.trials("train")) == [0, 0, 1, 1, 2, 2]


def test_confirming_again_adds_only_what_is_missing_and_sends_a_notice(fleet):
    job = submit(fleet, seeds=2)
    ended_at = play(fleet, job).ended_at
    fleet.ledger.notices.take("", 600)
    job.confirm(3)
    with pytest.raises(nasq.InputError, match="is still running"):
        job.delete()
    summary = play(fleet, job)
    assert (len(job.trials("train")), summary.ended_at) == (6, ended_at)
    [notice] = fleet.ledger.notices.take("", 600)
    text = compose(notice, summary, "score", job.finalists())
    assert text.title.endswith("has confirmed its finalists")
    assert "beats the runner-up, search trial 3, by " in text.body
    job.confirm(2)
    assert play(fleet, job).verdict == summary.verdict
    assert len(job.trials("train")) == 6


def test_a_training_after_the_verdict_wins_only_once_it_is_confirmed(fleet):
    def result(trial):
        return usual(trial) + 100 * (trial.stage == "train" and trial.params["x"] == 0)

    job = submit(fleet)
    play(fleet, job, result)
    job.promote(1)
    summary = play(fleet, job, result)
    assert summary.best.params == {"x": 3}
    assert note_on_best(job, summary).endswith(f"nasq confirm {job.id}")
    job.confirm(3)
    assert play(fleet, job, result).best.params == {"x": 0}
    assert xs_and_seeds(job) == [(0, 3), (3, 3)]


@pytest.mark.parametrize("seeds", [1, 3])
def test_a_longer_search_is_confirmed_again(fleet, seeds):
    job = submit(fleet, seeds=seeds)
    play(fleet, job)
    job.confirm(3)
    play(fleet, job)
    job.resume(max_trial_count=5)
    assert play(fleet, job).best.params == {"x": 4}
    assert xs_and_seeds(job) == [(4, 3), (3, 3)]


def test_a_new_version_trains_the_baseline_again_and_has_its_own_verdict(fleet):
    job = submit(fleet, baseline={})
    play(fleet, job, until=lambda: job.summary().counts["train"]["succeeded"] == 4)
    job.cancel()
    spec = job.spec
    spec.train.job.args = {"epochs": 9}
    job.resume(update=spec)
    summary = play(fleet, job)
    assert xs_and_seeds(job) == [(2, 3), (None, 3)]
    assert {job.trial(id).version for each in job.finalists() for id in each.trials} == {2}
    assert summary.verdict.against == 1


def test_resuming_completes_a_confirm_that_was_cancelled(fleet):
    job = submit(fleet, seeds=2)
    play(fleet, job)
    job.confirm(4)
    play(fleet, job, until=lambda: job.summary().counts["train"]["succeeded"] == 5)
    job.cancel()
    job.resume()
    play(fleet, job)
    assert xs_and_seeds(job) == [(3, 4), (2, 4)]


def test_a_new_version_trains_the_winner_again_although_it_does_not_lead_the_search(fleet):
    def result(trial):
        return usual(trial) + 50 * (trial.stage == "train" and trial.params["x"] == 2)

    job = submit(fleet)
    play(fleet, job, result)
    spec = job.spec
    spec.train.job.args = {"epochs": 9}
    job.resume(update=spec)
    best = play(fleet, job, result).best
    assert (best.params, best.version) == ({"x": 2}, 2)


def test_a_limit_must_hold_for_the_mean_and_not_only_for_one_seed(fleet):
    def result(trial):
        x = trial.params["x"]
        return {"score": usual(trial), "cost": 1.0 if (x, trial.replicate) == (1, 2) else 1.0 + 3 * x}

    job = submit(fleet, count=2, objectives=[{"name": "cost", "goal": "minimize"}])
    play(fleet, job, result)
    assert job.best(max={"cost": 2}).params == {"x": 0}
    assert job.best(max={"cost": 3}).replicate == 2
    with pytest.raises(nasq.NasqError, match="on average over its architecture's seeds, cost"):
        job.best(max={"cost": 2.5}, min={"score": 5})


def test_repeats_do_not_wait_for_the_baselines_training_and_the_job_says_if_that_is_missed(fleet):
    job = submit(fleet, baseline={}, deadline="1h")
    finish(fleet, claim(fleet, job, 1), 5)
    [training] = job.trials("train")
    claim(fleet, job, training.id)
    play(fleet, job, until=lambda: job.summary().finalists and unended(job) == [training.id])
    fleet.ledger.budget.apply(job.id, Plan(limit_reached="deadline"), fleet.ledger.budget.facts(job.id))
    assert xs_and_seeds(job) == [(2, 3), (1, 3)]
    assert f"the baseline had no success, so nothing is compared with it (trial {training.id}: " in job.reason


def test_a_decision_that_comes_twice_creates_its_repeats_once(fleet):
    job = submit(fleet)
    play(fleet, job, until=lambda: job.summary().finalists)
    before = unended(job)
    fleet.ledger.confirmation.decide(job.id, job.spec)
    assert unended(job) == before
    assert len(before) == 3


def test_only_an_ended_job_with_a_training_can_be_confirmed(fleet):
    running, untrained = submit(fleet), fleet.client.submit(job_spec(1))
    with pytest.raises(nasq.InputError, match="is still running; let it end"):
        running.confirm()
    running.cancel()
    with pytest.raises(nasq.InputError, match="has no succeeded train trial"):
        running.confirm()
    with pytest.raises(nasq.InputError, match="is a pilot"):
        fleet.client.submit(pilot_of(running.spec, 6)).confirm()
    with pytest.raises(nasq.InputError, match="has no train stage"):
        untrained.confirm()


class WithSeeds(ByHand):
    actions = ByHand.actions | {"new_version": 0.1, "update": 0.3, "finish": 30, "coordinate": 15}

    def _result(self, lease):
        return Simulation._result(self, lease)

    def spec(self, feature):
        spec = super().spec(feature)
        spec["train"]["seeds"] = 3
        return spec | {"baseline": self.rng.choice([{}, {"x": 3}])}


@pytest.mark.parametrize(("seed", "objectives"), [(0, 1), (2, 2)])
def test_any_order_of_changes_ends_with_finalists_that_match_their_trials(fleet, seed, objectives):
    simulation = WithSeeds(fleet, Random(seed), objectives)
    submitted = simulation.run_to_end()
    assert any(job.summary().verdict for job in submitted)
    for job in submitted:
        trained = job.trials("train", "succeeded")
        seeds = [(trial.search_trial, trial.version, trial.replicate) for trial in trained]
        assert len(seeds) == len(set(seeds))
        assert not any(
            trial.state == "stopped" or trial.discarded for trial in job.trials() if trial.baseline
        )
        for finalist in job.finalists():
            own = [job.trial(id) for id in finalist.trials]
            assert {(trial.search_trial, trial.version) for trial in own} == {
                (finalist.search_trial, job.best().version)
            }
            assert finalist.mean == pytest.approx(sum(trial.value for trial in own) / len(own))
        if trained:
            assert job.best().id in job.finalists()[0].trials
    fleet.assert_nothing_is_held()
