"""Users, budgets and failing trainings change jobs in a random order. The rules of the top hold."""

from contextlib import suppress
from dataclasses import replace
from random import Random

import pytest

import nasq
from nasq.coordinator import planner
from nasq.coordinator.proposer import _JobSampler
from nasq.policies import budget
from nasq.worker.attempt.outcome.outcomes import infeasible
from tests.ledger.test_fuzz import ACTIONS, Simulation
from tests.support.rules import best_first, scores_of
from tests.support.stepper import BROKEN, STOPPED

MORE_ACTIONS = {
    "promote": 0.2,
    "enqueue": 0.5,
    "cancel_trial": 0.3,
    "new_version": 0.2,
    "plan": 3,
    "apply_plan": 3,
}
UNSUCCESSFUL = ("failed", "infeasible")
MOST_UNSUCCESSFUL = 5


class Watched:
    """What the test knows of one job, apart from the ledger."""

    def __init__(self, job):
        self.job, self.version, self.in_a_row = job, 1, 0
        self.by_hand, self.cancelled_by_hand, self.plans = set(), set(), []
        self.trials, self.rounds, self.was_cut_short = {}, 0, False
        self.last_ruled_out = set()

    def ruled_out(self):
        latest = {}
        for trial in self.trials.values():
            is_dropped = (
                trial.state == "cancelled"
                and trial.id not in self.trials[trial.search_trial or trial.id].children
            )
            if trial.search_trial and not is_dropped:
                latest[trial.search_trial] = trial
        out = {
            id for id, each in latest.items() if each.state in UNSUCCESSFUL and each.version == self.version
        }
        return out if self.in_a_row < MOST_UNSUCCESSFUL else set()

    def top(self, after, ruled_out):
        spec = self.job.spec
        done = [each for each in self.trials.values() if each.completion and each.state == "succeeded"]
        done = sorted((each for each in done if each.completion <= after), key=lambda each: each.completion)
        scores = {each.id: scores_of(each, spec) for each in done if each.id not in ruled_out}
        return best_first(scores, spec.train.max_parallel_trial_count)

    def check_step(self):
        before, ruled_out_before = self.trials, self.last_ruled_out
        self.trials = {trial.id: trial for trial in self.job.trials()}
        for trial in self.trials.values():
            old = before.get(trial.id)
            if trial.stage == "train" and (not old or old.state != trial.state):
                self.in_a_row = (
                    0 if trial.state == "succeeded" else self.in_a_row + (trial.state in UNSUCCESSFUL)
                )
            if (trial.reason or "").startswith("superseded"):
                assert not trial.attempts and trial.id not in self.by_hand
            if trial.stage == "train" and trial.attempts > (old.attempts if old else 0):
                assert trial.version == self.version
        rounds = self.job.rounds()
        for round in rounds[self.rounds :]:
            assert round.top in [self.top(round.after, each) for each in (ruled_out_before, self.ruled_out())]
        self.rounds, self.last_ruled_out = len(rounds), self.ruled_out()
        open_parents = [t.search_trial for t in self.trials.values() if t.search_trial and not t.ended_at]
        assert len(open_parents) == len(set(open_parents))

    def check_end(self):
        job, trials = self.job, self.trials
        trained = [each for each in trials.values() if each.stage == "train" and each.state == "succeeded"]
        if trained:
            assert job.best() == min(trained, key=lambda each: (-each.version, -each.value, each.id))
        if self.was_cut_short:
            return
        assert (job.state == "succeeded") == bool(trained)
        if self.in_a_row >= MOST_UNSUCCESSFUL:
            assert "no more runners-up" in job.reason
            return
        top = self.top(len(trials), self.ruled_out())
        for place, id in enumerate(top[:1] if job.spec.objectives else top):
            latest = trials[trials[id].children[-1]]
            if latest.id not in self.cancelled_by_hand and (place == 0 or latest.version == self.version):
                assert (latest.state, latest.version) == ("succeeded", self.version)


class ByHand(Simulation):
    actions = ACTIONS | MORE_ACTIONS

    def __init__(self, fleet, rng, objectives):
        super().__init__(fleet, rng, objectives)
        self.watched = {job.id: Watched(job) for job in self.jobs}
        self.first_job = self.jobs[0]

    def promote(self, job):
        if searched := job.trials("search", "succeeded"):
            waiting = [trial.search_trial for trial in job.trials("train", "queued")]
            chosen = self.rng.choice(waiting or [trial.id for trial in searched])
            self.watched[job.id].by_hand.add(job.promote(chosen).id)

    def enqueue(self, job):
        with suppress(nasq.InputError):  # its budget may be spent
            params = {"x": self.rng.randrange(100)}
            assert job.enqueue(params).params == params

    def cancel_trial(self, job):
        if unended := job.trials(state="queued") + job.trials(state="running"):
            trial = self.rng.choice(unended)
            job.cancel(trial.id)
            self.watched[job.id].cancelled_by_hand.add(trial.id)
            sampler = _JobSampler(self.ledger, job.id)
            if trial.stage != "train" and sampler._read_history().wanted:
                assert trial.params not in sampler._history.pending.values()

    def update(self, job):
        if job.state in ("running", "paused"):
            self.watched[job.id].in_a_row = 0
        super().update(job)

    def new_version(self, job):
        watched, spec = self.watched[job.id], job.spec
        watched.version, watched.in_a_row = watched.version + 1, 0
        spec.train.job.args = {"version": watched.version}
        job.cancel()
        job.resume(update=spec, keep_checkpoints=self.rng.random() < 0.5)

    def plan(self, job):
        """Plan for a deadline that is more or less near. The plan is carried out later, or never."""
        stored = self.ledger.budget.facts(job.id)
        facts = planner._facts(stored, job.spec, self.ledger.read.fleet(), "")
        left = self.rng.choices([1, 30, 150, 10_000], [0.2, 1, 4, 40])[0]
        lengths = {
            "search_seconds": [5] * len(facts.search_seconds),
            "trainings": [(5, 50)] * len(facts.trainings),
        }
        facts = replace(facts, seconds_elapsed=1000, seconds_left=left, trials_left=None, **lengths)
        if stored.is_running and job is self.first_job:
            self.watched[job.id].plans.append((budget.plan(facts), stored))

    def apply_plan(self, job):
        watched = self.watched[job.id]
        if watched.plans:
            plan, stored = watched.plans.pop(0)
            watched.was_cut_short |= bool(plan.limit_reached or plan.stop_sampling or plan.cancel)
            self.fleet.connection.send(self.ledger.budget.apply(job.id, plan, stored))

    def _result(self, lease):
        if lease.stage != "train":
            return super()._result(lease)
        return self.rng.choices(
            [self._success(lease), BROKEN, infeasible("too large"), STOPPED], [6, 2, 2, 1]
        )[0]


class WithTheTopWatched(ByHand):
    def check(self, job):
        self.watched[job.id].check_step()
        summary = super().check(job)
        if not summary.active:
            self.watched[job.id].check_end()
        return summary


@pytest.mark.parametrize(("seed", "objectives"), [(0, 1), (1, 1), (3, 1), (11, 2)])
def test_any_order_of_changes_leaves_the_best_architectures_trained(fleet, seed, objectives):
    WithTheTopWatched(fleet, Random(seed), objectives).run_to_end()
    fleet.assert_nothing_is_held()
