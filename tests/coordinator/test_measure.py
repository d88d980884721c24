"""The measure stage, on real workers."""

import json
from contextlib import closing

import pytest

import nasq
from tests.artifacts.test_stores import Stored
from tests.harness import job_spec, running, until
from tests.support.rules import assert_follows_the_rules

LATENCY = [{"name": "latency_ms", "goal": "minimize"}]


def measured(count=3, parallel=2, *, measure=None, block=None, most=None, **more):
    job = {"function": "scripted:measure", "args": measure or {}, **(block or {})}
    return job_spec(count, parallel, measure={"job": job, "max_trial_count": most}, **more)


def xs(trials):
    return sorted(trial.params["x"] for trial in trials)


def test_only_what_passes_uses_the_budget_and_its_metrics_are_inherited(ready):
    limit = [{"metric": "latency_ms", "min": 2}]
    own = {"function": "scripted:table", "args": {"results": [{"score": 9, "memory": 8}] * 9}}
    spec = measured(measure={"rejected": [3], "broken": [5]}, constraints=limit, train=(3, 1, own), keep=None)
    job = ready.run(spec)
    assert (job.state, job.reason, xs(job.trials("search"))) == ("succeeded", None, [2, 4, 6])
    assert [
        (t.params["x"], t.state, t.reason.partition(" (at")[0]) for t in job.trials("measure") if t.reason
    ] == [
        (0, "infeasible", "latency_ms is 0, below the limit of 2"),
        (1, "infeasible", "latency_ms is 1, below the limit of 2"),
        (3, "infeasible", "rejected: two decisions clash"),
        (5, "failed", "RuntimeError: the device has no such operation"),
    ]
    assert_follows_the_rules(job, 3)
    assert job.best().metrics == {"latency_ms": 6, "memory": 7, "memory_in_train": 8, "score": 9}
    assert xs(trial for trial in job.trials("measure") if not trial.discarded) == xs(
        trial for trial in job.trials("search") if not trial.discarded
    )
    shown = json.loads(ready.nasq("show", job.id, "--json").out())
    assert (len(shown["measure_trials"]), shown["counts"]["measure"]["infeasible"]) == (7, 3)
    assert "measure 7 (3 infeasible, 1 failed), search 3/3" in ready.nasq("show", job.id).out()

    spec.measure.job.args, spec.search.job.args = {}, {"values": [None] * 9}
    job.resume(update=spec, retry_failed=True, keep_scores=True)
    job.wait(60)
    spec.search.job.args = {}
    job.resume(update=spec, retry_failed=True, keep_scores=True)
    job.wait(60)
    again = [(t.stage, t.state, t.metrics.get("latency_ms")) for t in job.trials() if t.params["x"] == 5]
    measured_again = ("measure", "succeeded", 5)
    assert again[1:] == [measured_again, ("search", "failed", 5), measured_again, ("search", "succeeded", 5)]
    job.delete()
    assert not ready.redis.keys(f"nasq:job:{job.id}*")


def test_a_bare_number_is_refused_and_retries_do_not_enlarge_the_search(ready):
    job = ready.run(measured(2, block={"function": "scripted:run"}))
    assert job.state == "failed"
    assert "a measure function must return a dict, such as {'latency_ms': 4.0}" in job.reason
    job.resume(update=measured(2, measure={"rejected": [0, 2, 3, 4]}), retry_failed=True)
    assert (job.wait(60).state, job.summary().budget, xs(job.trials("search"))) == ("succeeded", 2, [1, 5])


def test_a_few_architectures_are_measured_ahead_while_others_train(ready):
    job = ready.client.submit(measured(9, args=ready.held()))
    until(lambda: len(job.trials("search", "running")) == 2 and job.trials("search", "queued"))
    assert xs(job.trials("measure")) == [0, 1, 2]
    assert job.enqueue({"x": 50}).stage == "measure"
    until(lambda: 50 in xs(job.trials("search")))
    ready.open("search", 0)
    until(lambda: xs(job.trials("search", "running")) == [1, 50])


@pytest.mark.parametrize(
    ("changes", "state", "reason"),
    [
        (
            {"most": 4, "measure": {"rejected": [0, 1, 2]}},
            "succeeded",
            "the search reached measure.max_trial_count, 4",
        ),
        (
            {"count": 1, "measure": {"rejected": list(range(99))}},
            "failed",
            "the search reached measure.max_trial_count, 20, and no measure trial succeeded; "
            "trial 20: rejected: two decisions clash",
        ),
        (
            {"count": 20, "measure": {"broken": list(range(99))}},
            "failed",
            "the first 5 measure trials all failed; trial 5: Run",
        ),
        ({"size": 3, "measure": {"rejected": [1]}}, "succeeded", "every architecture of the space was tried"),
    ],
)
def test_a_search_that_cannot_use_its_budget_ends_and_says_why(ready, changes, state, reason):
    job = ready.run(measured(**changes))
    assert (job.state, job.reason[: len(reason)]) == (state, reason)


def test_a_cancelled_measure_trial_keeps_its_place_in_the_budget_unless_it_is_cancelled_alone(ready):
    job = ready.client.submit(measured(2, measure=ready.held(0, 1)))
    running(job, 1)
    job.cancel(trial=1)
    running(job, 2)
    job.cancel()
    job.wait(60)
    ready.open("measure", 1)
    job.resume()
    assert (job.wait(60).state, xs(job.trials("search"))) == ("succeeded", [1, 2])


def test_the_sampler_learns_a_tight_limit_and_passes_it_on_to_a_warm_start(ready):
    fields = {"algorithm": "bayes", "size": 200, "constraints": [{"metric": "latency_ms", "max": 19}]}
    job = ready.run(measured(8, 1, job={"function": "scripted:bowl", "args": {"best": 12}}, **fields))
    assert (job.state, job.summary().completions) == ("succeeded", 8)
    assert len(job.trials("measure", "infeasible")) < 30  # at random, about 70
    later = ready.run(measured(2, 1, job={"function": "scripted:bowl"}, warm_start=job.id, **fields))
    assert not set(xs(later.trials("measure"))) & set(xs(job.trials("measure")))


def test_a_deadline_ends_a_job_whose_device_never_answers(ready):
    spec = measured(None, measure=ready.held(2), objectives=LATENCY, train=(1, 2), deadline=3600)
    spec.measure.job.exclusive = False  # the device is not the machine that trains
    job = ready.client.submit(spec)
    running(job, until(lambda: [t.id for t in job.trials("measure") if t.params["x"] == 2])[0])
    until(lambda: len(job.trials("train", "succeeded")) == 2)
    job.update(deadline=3)
    assert (job.wait(60).state, xs(job.front())) == ("succeeded", [0, 1])
    assert job.trials("measure")[-1].state == "cancelled"


@pytest.mark.system
def test_a_reserved_device_measures_through_s3_and_its_death_loses_nothing(tmp_path, s3):
    with closing(Stored(tmp_path, s3, lease=6)) as fleet:
        fleet.coordinator()
        fleet.worker("trainer", slots=2)
        device = fleet.worker("device", "--label=jetson", "--reserved")
        block = {
            "function": "scripted:table",
            "args": {"results": [{"score": x * 7 % 12} for x in range(12)]},
        }
        spec = measured(
            8,
            measure=fleet.held(7),
            block={"labels": ["jetson"], "exclusive": True},
            objectives=LATENCY,
            constraints=[{"metric": "latency_ms", "min": 4}],
            job=block,
            keep=1,
            train=(4, 2, block),
        )
        job = fleet.client.submit(spec)
        [held] = until(lambda: [t for t in job.trials("measure", "running") if "waiting" in t.metrics])
        device.kill()
        until(lambda: "the measure stage" in (job.reason or ""))
        fleet.open("measure", 7)
        fleet.worker("spare", "--label=jetson", "--reserved")
        assert job.wait(90).state == "succeeded"

        assert (job.trial(held.id).state, job.trial(held.id).attempts) == ("succeeded", 2)
        assert (xs(job.trials("measure", "infeasible")), xs(job.trials("search"))) == (
            [0, 1, 2, 3],
            [*range(4, 12)],
        )
        assert {(t.stage, t.worker) for t in job.trials()} == {
            *(("measure", "device"), ("measure", "spare"), ("search", "trainer"), ("train", "trainer"))
        }
        assert_follows_the_rules(job, 8)
        assert xs(job.front("search")) == xs(job.front("train")) == [4, 5]
        for trial in job.front("search") + job.front("train"):
            model = job.download(tmp_path / "out", trial.id) / "model"
            assert model.read_text() == f"{trial.stage} {trial.params['x']}"
        with pytest.raises(nasq.NasqError, match="the nearest is trial"):
            job.best(max={"latency_ms": 3})
        fleet.assert_nothing_is_held()
