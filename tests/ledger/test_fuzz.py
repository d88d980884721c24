"""Several jobs share two workers through a random order of events. The invariants hold after every one."""

import secrets
from functools import partial
from random import Random

import pytest

from nasq.model.lease import Gathering, Lease
from nasq.model.outbox import Outbox
from nasq.model.progress import Outcome, Progress
from nasq.policies.pruning import Pruner
from nasq.policies.result import Reports
from nasq.scheduling.scheduler import preempt
from nasq.worker.attempt.outcome.outcomes import PREEMPTED, infeasible, timed_beside_others
from tests.harness import job_spec, unended
from tests.support.invariants import assert_consistent
from tests.support.reports import rung_report
from tests.support.rules import assert_follows_the_rules, dominates, scores_of
from tests.support.stepper import BROKEN, STOPPED, coordinate, finish, member

BUDGET = 8
WORKERS = [member("a", 3, gpus=2).model_copy(update={"labels": ["a"]}), member("b", 2, gpus=1)]
ACTIONS = {
    "claim": 30,
    "finish": 10,
    "report": 8,
    "coordinate": 5,
    "expire": 0.7,
    "leave": 0.3,
    "update": 0.6,
    "change_limits": 1.5,
    "pause": 1,
    "drain": 0.7,
    "preempt": 4,
    "time_alone": 0.8,
}


def random_spec(rng, feature, objectives):
    """A job with the default `keep_files`, and with pruning, `skip_superseded` or gangs.

    With several objectives, the job may have a measure stage, and may keep all files.
    """
    search = {"gpus": rng.choice([0, 0.5, 1]), "max_attempts": 2, "labels": rng.choice([[], [], ["a"]])}
    train = {"gpus": rng.choice([0, 1]), "replicas": 2 if feature == "gangs" else 1}
    train["exclusive"] = rng.random() < 0.3
    rounds = (rng.randint(1, 4), rng.randint(1, 2), train)
    spec = job_spec(BUDGET, rng.randint(1, 4), job=search, failures=99, train=rounds).model_dump()
    del spec["search"]["keep_files"]
    if objectives > 1:
        spec["objectives"] = [{"name": f"cost {n}", "goal": "minimize"} for n in range(1, objectives)]
        spec["search"]["keep_files"] = rng.choice([None, None, "all"])
        spec["train"]["max_parallel_trial_count"] = rng.randint(2, 4)
        measure = {"max_parallel_trial_count": rng.randint(1, 2), "job": {"command": ["true"]}}
        spec["measure"] = None if feature == "skip_superseded" else measure
    if feature == "pruning":
        spec["search"]["early_stopping"] = {"first_step": 1, "factor": 2}
    spec["train"]["skip_superseded"] = feature == "skip_superseded"
    return spec


class Simulation:
    """Each name in `actions` is a method. A lease stays in `leases` after it is lost, to be used late."""

    actions = ACTIONS

    def __init__(self, fleet, rng, objectives):
        self.fleet, self.ledger, self.rng, self.objectives = fleet, fleet.ledger, rng, objectives
        features = ("pruning", "skip_superseded", "gangs")
        self.jobs = [fleet.client.submit(self.spec(feature)) for feature in features]
        self.gathering, self.leases, self.attempts, self.pruned = [], [], {}, set()

    def spec(self, feature):
        return random_spec(self.rng, feature, self.objectives)

    def step(self):
        """Make one event happen, and return the job that it was for."""
        job = self.rng.choice(self.jobs)
        getattr(self, self.rng.choices(list(self.actions), list(self.actions.values()))[0])(job)
        return job

    def run_to_end(self):
        """Make events happen until every job has ended, with the invariants after each. Return the jobs."""
        submitted, checked_at = list(self.jobs), {}
        for _ in range(20_000):
            job = self.step()
            writes = self.fleet.redis.info("persistence")["rdb_changes_since_last_save"]
            if checked_at.get(job.id) == writes:  # most events are refused, and leave nothing new to check
                continue
            checked_at[job.id] = writes
            if not self.check(job).active:
                self.jobs.remove(job)
            if not self.jobs:
                break
        assert not self.jobs
        return submitted

    def check(self, job):
        """Check the invariants, and return the job's summary."""
        return assert_consistent(self.fleet, job, WORKERS)

    def claim(self, job):
        rng = self.rng
        trial, rank = rng.choice(unended(job)[:6] or [1]), rng.random() < 0.3
        arguments = (job.id, trial, int(rank), rng.choice(WORKERS), secrets.token_hex(4))
        if not (is_new := not self.gathering or rng.random() >= 0.3):
            arguments = self.gathering.pop(0)
        answer = self.fleet.connection.outboxes.claim(*arguments)
        assert not (is_new and isinstance(answer, Lease) and job.state == "paused")
        self.gathering += [arguments] if isinstance(answer, Gathering) else []
        self.leases += [answer] if isinstance(answer, Lease) else []

    def finish(self, job):
        if lease := self._lease_of(job):
            result = self._result(lease)
            if self.ledger.worker.renew(lease, Progress(), 99).status == "preempted":
                result = self.rng.choice([result, PREEMPTED])
            finish(self.fleet, lease, Outcome(cause="pruned") if lease.token in self.pruned else result)
            if self.rng.random() < 0.9:
                self.leases.remove(lease)

    def report(self, job):
        rule = job.spec.search.early_stopping
        if rule and (lease := self._lease_of(job)) and lease.stage == "search":
            fresh = (Pruner(job.spec, rule), Reports(job.spec.metric, "search", self._costs()))
            pruner, reports = self.attempts.setdefault(lease.token, fresh)
            step = (reports.step or 0) + 1
            rungs = rung_report(pruner, reports, {step: {"score": self.rng.random()}})
            rungs = pruner.judge(rungs, partial(self.ledger.worker.rung_peers, lease))
            progress = Progress(steps=reports.points(), rungs=rungs, prune=pruner.reason)
            if self.ledger.worker.renew(lease, progress, 99).status == "stopped":
                self.pruned.add(lease.token)

    def coordinate(self, job):
        for worker in WORKERS:
            self.ledger.scheduler.heartbeat(worker)
        coordinate(self.fleet, job)
        self.fleet.connection.send(Outbox(place=True))

    def expire(self, job):
        if lease := self._lease_of(job):
            self.ledger.worker.renew(lease, Progress(), 0)
            self.ledger.coordinator.expire(job.id, lease.trial)

    def leave(self, job):
        self.ledger.scheduler.leave(self.rng.choice(WORKERS))

    def update(self, job):
        if job.state in ("running", "paused"):
            spec = job.spec.model_dump()
            spec["search"]["max_parallel_trial_count"] = self.rng.randint(1, 4)
            spec["search"]["job"]["gpus"] = self.rng.choice([0, 0.5, 1])
            job.cancel()
            assert_consistent(self.fleet, job, WORKERS)
            job.resume(update=self.rng.choice([spec, None]))

    def change_limits(self, job):
        if job.state in ("running", "paused"):
            job.update(priority=self.rng.randrange(3), parallel=self.rng.randint(1, 4))

    def pause(self, job):
        if job.state == "paused":
            job.resume()
        elif job.state == "running" and self.rng.random() < 0.3:
            job.pause()

    def drain(self, job):
        outbox = self.ledger.scheduler.drain(self.rng.choice(WORKERS).name, self.rng.random() < 0.2)[1]
        self.fleet.connection.send(outbox)

    def preempt(self, job):
        preempt(self.ledger, "")

    def time_alone(self, job):
        lease = self._lease_of(job)
        if lease and not lease.resources.exclusive:
            finish(self.fleet, lease, timed_beside_others("latency_ms", lease))
        elif lease:
            self.fleet.connection.send(self.ledger.worker.share_machine(lease))

    def _result(self, lease):
        return self.rng.choices([self._success(lease), BROKEN, STOPPED], [12, 1, 1])[0]

    def _costs(self):
        return {f"cost {n}": float(self.rng.randrange(4)) for n in range(1, self.objectives)}

    def _success(self, lease):
        if lease.stage == "measure":
            return self.rng.choice([{"measured": 1.0}, infeasible("too slow")])
        return {"score": float(self.rng.randrange(6)), **self._costs()}

    def _lease_of(self, job):
        return self.rng.choice([lease for lease in self.leases if lease.job == job.id] or [None])


def expected_to_keep_files(search, spec):
    succeeded = {trial.id: scores_of(trial, spec) for trial in search if trial.state == "succeeded"}
    if (keep := spec.leaders_kept()) is None:
        return {trial.id for trial in search}
    if spec.objectives:
        return {
            id for id, own in succeeded.items() if sum(dominates(o, own) for o in succeeded.values()) < keep
        }
    in_order = [
        trial.id for trial in sorted(search, key=lambda trial: trial.completion) if trial.id in succeeded
    ]
    return set(sorted(in_order, key=succeeded.get)[:keep])


@pytest.mark.parametrize(("seed", "objectives"), [(0, 1), (1, 1), (4, 2), (6, 3)])
def test_any_order_of_events_keeps_every_job_to_the_rules_and_overbooks_nothing(fleet, seed, objectives):
    simulation = Simulation(fleet, Random(seed), objectives)
    submitted = simulation.run_to_end()
    for job in submitted:
        assert_follows_the_rules(job, BUDGET)
        search = job.trials("search")
        promoted = {trial.search_trial for trial in job.trials("train")}
        kept = {trial.id for trial in search if not trial.discarded}
        if job.trials("train", "failed"):  # a runner-up may have lost its files before it was promoted
            promoted &= kept
        assert kept == expected_to_keep_files(search, job.spec) | promoted
        if job.spec.measure:
            passed = [trial.params["x"] for trial in job.trials("measure", "succeeded")]
            assert sorted(passed) == sorted(trial.params["x"] for trial in search)
            assert all("measured" in trial.metrics for trial in search + job.trials("train"))
        for trial in job.trials():
            attempts = fleet.ledger.read.attempts(job.id, trial.id)
            assert [each.number for each in attempts] == list(range(1, trial.attempts + 1))
            assert all(each.cause and each.ended_at for each in attempts)
    fleet.assert_nothing_is_held()
