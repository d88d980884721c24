"""Jobs that stop trials by a model go through a random order of events, with random and late decisions."""

from random import Random

import pytest

from nasq.policies.stopping.facts import most_suspended
from tests.ledger.test_fuzz import ACTIONS, BUDGET, Simulation, expected_to_keep_files, random_spec
from tests.support.decisions import SUSPENDED, Reading, reach
from tests.support.rules import assert_follows_the_rules


class Suspending(Simulation):
    """The real policy decides in `coordinate`. A reading may be decided on much later, and twice."""

    actions = ACTIONS | {"report": 10, "read": 1, "decide": 2, "coordinate": 3, "update": 0.3, "drain": 0.1}

    def __init__(self, fleet, rng, objectives):
        self.readings, self.curves, self.suspended = {}, {}, set()
        super().__init__(fleet, rng, objectives)

    def spec(self, feature):
        spec = random_spec(self.rng, feature, self.objectives)
        spec["search"]["early_stopping"] = True
        if feature == "gangs":
            spec["search"]["job"]["replicas"] = 2
        return spec

    def check(self, job):
        summary = super().check(job)
        assert summary.suspended <= most_suspended(4)
        if summary.suspended:
            self.suspended |= {(job.id, trial.id) for trial in job.trials(state="queued") if trial.suspended}
        return summary

    def finish(self, job):
        if self.rng.random() < 0.7:
            self.report(job)
        super().finish(job)

    def report(self, job):
        leases = [each for each in self.leases if (each.job, each.stage, each.rank) == (job.id, "search", 0)]
        for lease in leases:
            curve = self.curves.setdefault((job.id, lease.trial), [])
            curve.append(self.rng.random())
            reach(self.fleet, lease, *curve, has_checkpoint=self.rng.random() < 0.9)
        if leases:
            self.read(job)
            self.decide(job)

    def read(self, job):
        reading = Reading(self.fleet, job)
        if reading.facts:
            self.readings[job.id] = [*self.readings.get(job.id, [])[-1:], reading]

    def decide(self, job):
        rng = self.rng
        if job.id not in self.readings:
            return
        reading = self.readings[job.id][-1]
        if rng.random() < 0.2:
            reading = self.readings[job.id][0]
        begun = [trial.id for trial in reading.facts.unfinished if trial.curve.points]
        stop = [id for id in begun if rng.random() < 0.05]
        suspend = [id for id in begun if rng.random() < 0.5]
        next = [id for id in begun if rng.random() < 0.4] + [{"x": rng.randrange(100)} for _ in range(2)]
        rng.shuffle(next)
        self.fleet.connection.send(reading.decide(suspend, stop, next))

    def _result(self, lease):
        is_told = self.fleet.redis.hexists(f"nasq:job:{lease.job}:trial:{lease.trial}", "suspending")
        if is_told and self.rng.random() < 0.8:
            return SUSPENDED
        return super()._result(lease)


@pytest.mark.parametrize(("seed", "objectives"), [(0, 1), (1, 2)])
def test_any_order_of_events_counts_each_trial_once_and_leaves_none_suspended(fleet, seed, objectives):
    simulation = Suspending(fleet, Random(seed), objectives)
    submitted = simulation.run_to_end()
    assert len(simulation.suspended) >= 3
    for job in submitted:
        assert_follows_the_rules(job, BUDGET)
        search = job.trials("search")
        promoted = {trial.search_trial for trial in job.trials("train")}
        kept = {trial.id for trial in search if not trial.discarded}
        assert kept - promoted == expected_to_keep_files(search, job.spec) - promoted
        assert len({trial.params["x"] for trial in search}) == BUDGET
        predictions = [trial.outlook for trial in search if trial.outlook]
        assert job.summary().saved_seconds == pytest.approx(
            sum(each.remaining_seconds for each in predictions)
        )
    fleet.assert_nothing_is_held()
