"""Asynchronous successive halving, on real workers. One trial runs at a time, so the order is known."""

from contextlib import closing

import pytest

import nasq
from nasq.policies.pruning import Pruner
from nasq.spec.stage_settings import EarlyStopping
from tests.harness import Fleet, job_spec, running, until
from tests.support.reports import reader, rung_report
from tests.support.rules import assert_follows_the_rules

SMALL = [{"metric": "size", "max": 5}]


@pytest.fixture(scope="module")
def _standing(tmp_path_factory):
    """The fleet behind `ready`. Each pruned trial that waits for its gate uses up the grace period."""
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.coordinator("--no-reconciler")
        for name in ("one", "two"):
            fleet.worker(name, slots=2, env={"NASQ_GRACE_SECONDS": "0.5"})
        yield fleet


HALVING = {"first_step": 1, "factor": 3}


def racing(fleet, curves, rule=HALVING, *, sizes=None, replicas=1, **more):
    job = {"function": "scripted:climbs", "replicas": replicas}
    spec = job_spec(len(curves), 1, job=job, args=fleet.held(curves=curves, sizes=sizes or {}), **more)
    spec.search.early_stopping = rule
    return spec


def passes(fleet, job, x, value):
    """The ledger has judged the trial's report, and it still runs a renewal later."""
    running(job, x + 1, "score", value)
    renewed = lambda: fleet.redis.zscore(f"nasq:job:{job.id}:leases", x + 1)  # noqa: E731
    first = renewed()
    until(lambda: renewed() != first)
    assert job.trial(x + 1).state == "running"
    fleet.open("search", x)


@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_trial_outside_the_best_third_at_a_rung_is_stopped(ready, goal, sign):
    curves = [[5, 6, 7, 8], [4, "wait"], [3, "wait"], [5, "wait", 6, 1], [6, 6, 2, "wait"], ["nan", "wait"]]
    curves = [[each if isinstance(each, str) else sign * each for each in curve] for curve in curves]
    job = ready.client.submit(racing(ready, curves, train=(6, 3), metric={"name": "score", "goal": goal}))
    passes(ready, job, 1, sign * 4)  # too few to compare
    passes(ready, job, 3, sign * 5)  # a tie for the lead
    assert job.wait(60).state == "succeeded"
    assert [(trial.state, trial.value, trial.reason) for trial in job.trials("search", "stopped")] == [
        ("stopped", sign * 3, "stopped early: at step 1 it ranked 3 of 3, and only the best 1 could go on"),
        ("stopped", sign * 2, "stopped early: at step 3 it ranked 3 of 3, and only the best 1 could go on"),
        ("stopped", None, "stopped early: at step 1 it ranked 6 of 6, and only the best 2 could go on"),
    ]
    assert_follows_the_rules(job, 6)
    ready.assert_nothing_is_held()
    job.delete()
    assert not ready.redis.keys(f"nasq:job:{job.id}*")


def test_a_trial_at_the_last_step_is_left_to_finish(ready):
    job = ready.client.submit(racing(ready, [[5, 5, 5], [4, 4, 4], [9, 9, 1, "wait"]]))
    passes(ready, job, 2, 1)
    assert job.wait(60).counts["search"]["succeeded"] == 3


def test_trials_that_broke_a_constraint_or_crashed_set_no_pace(ready):
    curves, sizes = [[9, 9], [9, 9, "crash"], [2, 2], [3, "wait"]], {"0": 9, "1": 1, "2": 1, "3": 1}
    job = ready.client.submit(racing(ready, curves, {"factor": 2}, sizes=sizes, constraints=SMALL))
    passes(ready, job, 3, 3)
    assert job.wait(60).best.id == 4


def test_a_running_trial_sets_no_pace_until_it_is_known_to_be_feasible(ready):
    curves = [[9, 9, "wait", {"size": 9}], [8, 8, "wait"], [{"size": 1}, "wait"], [1, "wait"]]
    spec = racing(ready, curves, {"factor": 2}, sizes={"1": 9, "3": 1}, constraints=SMALL)
    spec.search.max_parallel_trial_count = 3
    job = ready.client.submit(spec)
    running(job, 1, "score", 9)
    running(job, 2, "score", 8)
    ready.open("search", 2)  # which lets the last one start
    passes(ready, job, 3, 1)
    ready.open("search", 0, 1)
    assert job.wait(60).best.id == 4


def test_a_limit_that_is_met_only_late_does_not_turn_it_off(ready):
    curves = [[{"score": 5, "size": 9}, {"score": 5, "size": 1}], [{"score": 4, "size": 9}, "wait"]]
    job = ready.run(racing(ready, curves, {"factor": 2}, constraints=SMALL))
    assert [trial.state for trial in job.trials()] == ["succeeded", "stopped"]


def test_an_update_starts_the_rungs_afresh(ready):
    curves = [[5, 5], [4, "wait"]]
    job = ready.run(racing(ready, curves[:1], {"factor": 2}))
    job.resume(update=racing(ready, curves, {"factor": 2}), keep_scores=True)
    passes(ready, job, 1, 4)
    assert job.wait(60).counts["search"]["succeeded"] == 2


def test_a_gang_is_stopped_whole(ready):
    job = ready.run(racing(ready, [[5, 6], [4, "wait"]], {"factor": 2}, replicas=2))
    assert [(trial.state, trial.attempts) for trial in job.trials()] == [("succeeded", 1), ("stopped", 1)]
    ready.assert_nothing_is_held()


def test_it_is_off_unless_asked_for(ready):
    job = ready.client.submit(racing(ready, [[5, 6], [5, 6], [1, "wait"]], None))
    passes(ready, job, 2, 1)
    assert job.wait(60).counts["search"]["succeeded"] == 3


def test_a_rung_takes_the_first_step_at_or_past_it():
    curve = {step: {"loss": step / 100} for step in (0, 100, 200, 300, 400, 1000)}
    spec = job_spec(metric={"name": "loss", "goal": "minimize"})
    pruner = Pruner(spec, EarlyStopping(first_step=150, factor=2))
    found = rung_report(pruner, reader("loss", goal="minimize").reports, curve).rungs
    assert [(each.rung, each.step, each.score) for each in found] == [
        (150, 200, 2),
        (300, 300, 3),
        (600, 1000, 10),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"constraints": [{"metric": "size"}]}, "constraints.0: needs a min, a max or both"),
        ({"constraints": [{"metric": "size", "min": 2, "max": 1}]}, "constraints.0.min: 2.0 is above max"),
        ({"constraints": [{"metric": "size", "maxx": 1}]}, "did you mean 'max'"),
        ({"warm_start": 1234567890}, "warm_start.0: 1234567890 is not a job's id; put it in quotes"),
        (
            {"search": {**job_spec().search.model_dump(), "early_stopping": {"factor": 1}}},
            "early_stopping.factor",
        ),
    ],
)
def test_bad_rules_are_refused(change, message):
    with pytest.raises(nasq.InputError, match=message):
        nasq.NasJobSpec.checked(job_spec().model_dump() | change)
