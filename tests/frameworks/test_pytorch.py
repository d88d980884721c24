"""Plain PyTorch, Lightning and the Trainer, beyond what `tests/helpers/test_trainers.py` covers."""

import re
from contextlib import closing

import pytest

from tests.harness import ROOT, Fleet, job_spec, running
from tests.support.examples import example, train
from tests.support.trainers import (
    example_job,
    optimizer_steps,
    pytorch_worker,
    survives_a_killed_worker,
    until_held,
)

DDP = {"devices": 2, "strategy": "ddp"}


@pytest.fixture(scope="module")
def torch_fleet(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        fleet.coordinator()
        pytorch_worker(fleet, "only", slots=2)
        yield fleet


@pytest.mark.parametrize(
    ("block", "trainer"),
    [
        ({}, DDP),
        ({"tool": "custom"}, DDP),
        ({"preload": False}, DDP),
        ({"replicas": 2}, DDP),
        ({"replicas": 2}, {}),
    ],
)
def test_lightnings_ranks_meet(torch_fleet, block, trainer):
    block = {"tool": "pytorch", "function": "trainers:lightning_ranks", **block}
    [trial] = torch_fleet.run(job_spec(1, job=block, args={"trainer": trainer})).trials()
    assert (trial.value, trial.attempts) == (2, 1), trial.reason


def test_a_rank_that_lightning_started_gives_the_reason(torch_fleet):
    block = {"tool": "pytorch", "function": "trainers:lightning_ranks", "max_attempts": 1}
    assert (
        "rank 1 is broken"
        in torch_fleet.run(job_spec(1, job=block, args={"trainer": DDP, "fails": True})).reason
    )


@pytest.mark.parametrize("name", ["pytorch", "lightning", "transformers"])
def test_the_example_trains_on_two_ranks_from_its_search_trials_weights(torch_fleet, name):
    spec = example(name)
    spec.train.inherit_checkpoints, spec.search.max_trial_count = True, 1
    spec.search.job.args = {"epochs": 8}
    job, metric = train(torch_fleet, spec), spec.metric.name
    assert job.steps(2)[1][metric] > job.steps(1)[1][metric]
    assert max(job.steps(2)) == 10


@pytest.mark.parametrize(("name", "steps"), [("pytorch", 30), ("lightning", 15), ("transformers", 15)])
def test_two_ranks_survive_a_killed_worker_with_their_files_in_s3(tmp_path, s3, name, steps):
    with closing(Fleet(tmp_path, lease=6, s3=s3)) as fleet:
        survives_a_killed_worker(fleet, name, 2, steps)


def test_a_plain_loop_that_has_resumed_ends_with_the_weights_of_one_that_has_not(torch_fleet):
    whole = torch_fleet.run(example_job(torch_fleet, "pytorch", 1))
    job = torch_fleet.client.submit(example_job(torch_fleet, "pytorch", 1, held_at=65))
    until_held(torch_fleet, job)
    restart(torch_fleet, job)
    assert [optimizer_steps(each.logs(1)) for each in (whole, job)] == [180, 120]
    assert len({re.findall(r"weights=\S+", each.logs(1))[0] for each in (whole, job)}) == 1


def restart(fleet, job):
    job.cancel()
    job.wait(60)
    fleet.open("search", 0)
    job.resume()
    assert job.wait(120).state == "succeeded", job.reason
    (fleet.gates / "search-0").unlink()


@pytest.mark.parametrize("in_s3", [False, True])
def test_lightning_keeps_its_best_score_through_a_restart(tmp_path, s3, in_s3):
    with closing(Fleet(tmp_path, s3=s3 if in_s3 else None)) as fleet:
        fleet.env["NASQ_GRACE_SECONDS"] = "1"
        fleet.coordinator()
        pytorch_worker(fleet, "only")
        block = {"tool": "pytorch", "function": "trainers:with_model_checkpoint"}
        job = fleet.client.submit(
            job_spec(1, job=block, args=fleet.held(), metric={"name": "score", "use": "best"})
        )
        running(job, 1)
        restart(fleet, job)
        trial, steps = job.trial(1), job.steps(1)
        assert (trial.value, trial.metrics["best"], trial.attributes["file"]) == (0, 0, "epoch=1-step=8.ckpt")
        assert sorted(path.name for path in job.download("out").iterdir()) == [
            "epoch=1-step=8.ckpt",
            "last.ckpt",
            "nasq.json",
        ]
        assert [step for step in steps if "score" in steps[step]] == [0.5, 1, 1.5, 2, 2.5, 3, 3.5, 4]
        assert steps[4]["late"] == 3


def test_the_optuna_example_runs(machine):
    assert "search 20/20" in machine.nasq("run", ROOT / "examples/optuna.yaml").out()


def test_optunas_own_pruning_callback_stops_a_trial(torch_fleet):
    block = {"tool": "pytorch", "protocol": "optuna", "function": "trainers:objective_with_optunas_callback"}
    spec = job_spec(3, 1, space={}, algorithm="random", job=block | {"preload": ["lightning"]})
    spec.search.early_stopping = {"first_step": 1, "factor": 3}
    job = torch_fleet.run(spec, first=[{"height": height} for height in (0.5, 0.6, 0.1)])
    assert [trial.state for trial in job.trials()] == ["succeeded", "succeeded", "stopped"]
    assert list(job.steps(3)) == [0, 1]
