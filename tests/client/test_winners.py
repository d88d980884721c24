"""The winner meets the job's limits, a runner-up replaces one that fails, and any doubt is said at once."""

import json
from contextlib import closing
from dataclasses import replace

import pytest

import nasq
from nasq.coordinator import proposer
from nasq.coordinator.proposer import Proposer
from nasq.policies.doubts import Drop, ResultFacts, doubts
from tests.harness import causes, job_spec, running, until
from tests.support.stepper import BROKEN, claim, coordinate, finish
from tests.support.webhook import Webhook

RECALL = [{"metric": "recall", "min": 0.9}]


def staged(search, train, top=1, every=100, *, count=None, args=None, **more):
    args = {"search": search, "train": train, **(args or {})}
    block = {"function": "results:by_stage", "args": args}
    return job_spec(count or len(search), 1, job=block, train=(every, top, block), keep=None, **more)


def trainings(job):
    return [(trial.params["x"], trial.state) for trial in job.trials("train")]


def test_a_training_that_breaks_a_constraint_gives_its_place_to_the_next_best(ready):
    search = [{"score": x, "recall": 1} for x in range(3)]
    train = [{"score": 5, "recall": 1}, {"score": 6, "recall": 0.95}, {"score": 9, "recall": 0.4}]
    job = ready.run(staged(search, train, constraints=RECALL))
    assert (job.state, job.reason, trainings(job)) == (
        "succeeded",
        None,
        [(2, "infeasible"), (1, "succeeded")],
    )
    assert json.loads((job.download("model") / "model.json").read_text()) == train[1]
    assert "The best trial is a runner-up: train trial 4" in ready.nasq("show", job.id).out()


def test_a_training_that_does_not_report_a_limited_metric_says_so(ready):
    job = ready.run(staged([{"score": 1, "recall": 1}], [2], constraints=RECALL))
    assert job.best().warnings == ["it did not report recall, so only its search trial met that limit"]
    assert "Warning about trial 2: it did not report recall" in ready.nasq("download", job.id, "model").err()


def test_a_limit_holds_for_a_training_that_reports_it_only_after_its_best_step(ready):
    search = {"function": "results:reports_size_last", "args": {"scores": [1], "size": 5}}
    train = {"function": "results:reports_size_last", "args": {"scores": [9, 1], "size": 500}}
    limits = {"metric": {"name": "score", "use": "best"}, "constraints": [{"metric": "size", "max": 100}]}
    job = ready.run(job_spec(1, job=search, train=(1, 1, train), **limits))
    assert (job.trial(2).state, job.trial(2).reason) == ("infeasible", "size is 500, above the limit of 100")


def test_a_runner_up_is_trained_while_a_diverged_training_waits_for_a_busy_worker(fleet):
    fleet.coordinator()
    fleet.worker("busy")
    other = fleet.client.submit(job_spec(1, args=fleet.held()))
    running(other, 1)
    fleet.worker("free")
    job = fleet.client.submit(staged([1, 2], [5, "nan"]))
    until(lambda: trainings(job) == [(1, "queued"), (0, "succeeded")])
    fleet.open("search", 0)
    assert (job.wait(60).best.value, trainings(job)) == (5, [(1, "infeasible"), (0, "succeeded")])


def test_runners_up_end_after_five_trainings_in_a_row_without_success(ready):
    job = ready.run(staged(list(range(8)), [1, 1, 1, None, "nan", None, None, None]))
    assert [x for x, _ in trainings(job)] == [7, 6, 5, 4, 3]
    assert job.state == "failed"
    assert job.reason.endswith("5 trainings in a row had no success, so no more runners-up are trained")


def test_a_later_architecture_competes_only_with_those_that_can_be_trained(fleet):
    job = fleet.client.submit(job_spec(3, 3, train=(2, 1)))
    for trial, value in ((1, 9), (2, 1)):
        finish(fleet, claim(fleet, job, trial), value)
    coordinate(fleet, job)
    finish(fleet, claim(fleet, job, 4), BROKEN)
    coordinate(fleet, job)
    finish(fleet, claim(fleet, job, 3), 5)
    coordinate(fleet, job)
    assert [(each.search_trial, each.round) for each in job.trials("train")] == [(1, 1), (2, None), (3, 2)]


def test_with_several_objectives_a_dominated_architecture_can_be_the_runner_up(ready):
    search = [{"score": x, "size": -x} for x in range(4)]
    objectives = [{"name": "size", "goal": "minimize"}]
    job = ready.run(staged(search, [*search[:2], None, None], objectives=objectives))
    assert trainings(job) == [(3, "failed"), (2, "failed"), (1, "succeeded")]


def test_a_runner_up_inherits_its_checkpoints_and_a_trial_that_lacks_them_says_so(ready):
    spec = staged(list(range(7)), [*range(6), None])
    spec.train.inherit_checkpoints = True
    job = ready.run(spec)
    assert (job.best().params, job.best().warnings) == ({"x": 5}, [])
    late = job.promote(1)
    job.wait(60)
    warning = "it started without the checkpoints of search trial 1, since they were not kept"
    assert job.trial(late.id).warnings == [warning]
    assert warning in job.logs(late.id)


def test_what_the_device_has_measured_stays_and_the_trials_own_value_gets_another_name(ready):
    own = [{"score": x, "latency_ms": 0.5, "parameters": 7} for x in range(2)]
    measured = [{"latency_ms": 4, "parameters": 7}, {"latency_ms": 18, "parameters": 7}]
    measure = {"job": {"function": "results:by_stage", "args": {"measure": measured}}}
    job = ready.run(
        staged(own, own, 2, measure=measure, objectives=[{"name": "latency_ms", "goal": "minimize"}])
    )
    chosen = job.best(max={"latency_ms": 5})
    assert chosen.metrics == {"score": 0, "latency_ms": 4, "parameters": 7, "latency_ms_in_train": 0.5}
    assert [trial.metrics["latency_ms"] for trial in job.front("search")] == [18, 4]
    assert "this trial's own is latency_ms_in_train" in job.logs(chosen.id)


@pytest.mark.parametrize(
    ("asked", "failure"),
    [
        ({"width": [64, 8], "lr": {"low": 0.001, "high": 0.002}}, None),
        ({"width": ["auto"], "lr": {"low": 0.1, "high": 0.2}}, "width: the objective no longer offers 512"),
        (
            {"width": [512], "lr": {"low": 0.1, "high": 0.2}, "depth": [1]},
            "depth: its search trial did not ask",
        ),
        ({"width": [512]}, "the objective has not asked for lr"),
    ],
)
def test_an_optuna_training_has_its_search_trials_architecture_or_fails(ready, asked, failure):
    def block(asks):
        return {"protocol": "optuna", "function": "results:asks", "env": {"ASKS": json.dumps(asks)}}

    search = block({"width": [512], "lr": {"low": 0.1, "high": 0.2}})
    spec = job_spec(1, job=search, train=(1, 1, block(asked)), space={}, algorithm="random")
    searched, trained = ready.run(spec).trials()
    assert trained.params == searched.params
    if failure:
        assert trained.state == "failed"
        assert failure in trained.reason
    else:
        assert trained.value == searched.value


def test_nan_on_one_machine_is_tried_from_the_start_on_another(fleet):
    fleet.coordinator()
    fleet.worker("bad", env={"BAD_GPU": "1"})
    fleet.worker("good")
    job = fleet.run(job_spec(6, 2, job={"function": "results:computes_nan"}))
    assert [trial.value for trial in job.trials()] == [0, 1, 2, 3, 4, 5]
    [fault] = job.summary().worker_faults
    assert (fault.worker, fault.reason) == ("bad", "the last value of 'score' is nan")


def test_nan_on_two_machines_is_the_architectures_and_nobody_is_blamed(ready):
    job = ready.run(job_spec(2, 1, job={"function": "results:computes_nan"}, args={"diverging": [1]}))
    assert (job.trial(2).state, causes(ready, job, 2)) == ("infeasible", ["diverged", "diverged"])
    assert not job.summary().worker_faults


def test_a_trial_that_is_pruned_for_nan_on_two_machines_is_stopped_and_nobody_is_blamed(ready):
    args = ready.held(curves=[[5, 6], ["nan", "wait"]])
    spec = job_spec(2, 1, job={"function": "scripted:climbs"}, args=args)
    spec.search.early_stopping = {"factor": 2}
    job = ready.run(spec)
    assert (causes(ready, job, 2), job.summary().worker_faults) == (["diverged", "pruned"], [])


def test_a_trial_that_is_pruned_for_nan_is_tried_on_another_machine_too(fleet):
    spec = job_spec(6, 1, job={"function": "results:computes_nan"}, args=fleet.held())
    spec.search.early_stopping = {"factor": 2}
    spec.search.max_trial_count = 1
    fleet.coordinator()
    fleet.worker("good")
    job = fleet.run(spec)
    fleet.worker("bad", env={"BAD_GPU": "1"})
    job.resume(max_trial_count=6)
    job.update(parallel=2)
    job.wait(60)
    assert [trial.value for trial in job.trials()] == [0, 1, 2, 3, 4, 5]
    assert any(causes(fleet, job, trial.id)[0] == "diverged" for trial in job.trials())


HEALTHY = ResultFacts(
    state="running", metric="loss", is_trained=True, succeeded=9, best_score=1, median_score=2, worst_score=3
)


@pytest.mark.parametrize(
    ("change", "kinds"),
    [
        ({}, []),
        ({"is_trained": False, "unsuccessful_trainings": 1}, []),
        ({"is_trained": False, "unsuccessful_trainings": 2}, ["trainings"]),
        ({"unsuccessful_trainings": 2}, []),
        ({"succeeded": 0, "infeasible": 9}, []),
        ({"succeeded": 0, "infeasible": 10}, ["infeasible"]),
        ({"infeasible": 500}, []),
        ({"worst_score": 1}, ["tie"]),
        ({"worst_score": 1, "succeeded": 2}, []),
        ({"worst_score": 1, "succeeded": 2, "state": "succeeded"}, ["tie"]),
        ({"largest_drop": Drop(trial=1, value=2.5, search_value=1, score=2.5)}, ["drop"]),
        ({"largest_drop": Drop(trial=1, value=1.9, search_value=1, score=1.9)}, []),
        ({"largest_drop": Drop(trial=1, value=2.1, search_value=2, score=2.1)}, []),
    ],
)
def test_a_doubt_needs_more_than_chance_gives(change, kinds):
    assert list(doubts(replace(HEALTHY, **change))) == kinds


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (
            lambda: staged([1, 2, 3], [None] * 3, 1, 3),
            "every training so far has failed or is infeasible (trial",
        ),
        (lambda: staged([{"score": 1, "recall": 0}] * 10, [], constraints=RECALL), "and 10 are infeasible"),
        (lambda: staged([1], [1], 1, 1, args={"saves_nothing": True}), "saved no file in its output folder"),
        (
            lambda: staged([0.9], [0.1], 1, 1),
            "ended with score 0.1, far worse than the 0.9 of its search trial",
        ),
        (lambda: staged([4] * 5, []), "all 5 succeeded search trials have the same score"),
    ],
)
def test_a_doubt_is_in_the_reason_and_in_a_notice_while_the_job_still_runs(ready, make, text):
    spec = make()
    search = spec.search.job.args["search"]
    spec.search.max_trial_count = len(search) + 1
    spec.search.job.args |= {"search": [*search, "waits"], "gates": str(ready.gates)}
    with closing(Webhook()) as webhook:
        job = ready.client.submit(nasq.NasJobSpec.checked(spec.model_dump() | {"notify": webhook.url}))
        until(lambda: any(text in notice["message"] for notice in webhook.received))
        assert (job.state, webhook.events(job)) == ("running", ["needs a look"])
        assert text in job.reason
        job.cancel()
        until(lambda: len(webhook.events(job)) == 2)
    assert text in webhook.received[-1]["message"]
    assert text in ready.nasq("wait", job.id, status=1).err().splitlines()[-1]


def test_run_ends_on_the_doubt(machine):
    done = machine.nasq("run", machine.write(staged([0.9], [0.1])))
    assert done.err().splitlines()[-1].startswith("Warning: train trial 2 ended with score 0.1, far worse")


def test_a_sampler_that_raises_is_named_in_the_reason(fleet, monkeypatch):
    job = fleet.client.submit(job_spec(50, 1, algorithm="evolution"))
    finish(fleet, claim(fleet, job, 1), 1)
    monkeypatch.setattr("nasq.samplers.evolution.EvolutionSampler.propose", lambda *_: 1 / 0)
    Proposer(fleet.ledger).propose(job.id)
    assert "the sampler has failed once, and those proposals were drawn at random (ZeroDivision" in job.reason


def test_a_trial_that_is_cancelled_for_good_is_no_longer_pending_for_the_sampler(fleet):
    job = fleet.client.submit(job_spec(50, 3, algorithm="bayes"))
    job.cancel(2)
    finish(fleet, claim(fleet, job, 1), 1)
    sampler = proposer._JobSampler(fleet.ledger, job.id)
    sampler.propose()
    assert set(sampler._history.pending) == {3, 4}
