"""The four helpers through restarts, beyond what `tests/helpers/test_restarts.py` covers."""

import re
import subprocess

import pytest

from tests.harness import ROOT
from tests.support.walks import (
    LATE,
    LOSSES,
    assert_models_have_their_values,
    assert_pairs_agree,
    curve,
    pairs,
    run_walks,
    survives_random_kills,
    walk_spec,
)

EARLIER_RELEASE = "ac6fa4f"
"""The last commit whose helpers wrote no `checkpoint.json`."""
TWO_RANKS = {"replicas": 2, "preload": False}


@pytest.fixture(scope="module")
def earlier_release(tmp_path_factory):
    archive = subprocess.run(["git", "archive", EARLIER_RELEASE, "nasq"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {EARLIER_RELEASE}")
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return str(folder)


def weights_by_rank(job, trial):
    return [re.findall(r"weights (\[.*\])", job.logs(trial.id, rank=rank))[0] for rank in range(2)]


@pytest.mark.parametrize("use", ["last", "best"])
def test_the_saved_models_have_the_trials_value_after_ten_killed_guards(walkers, framework, use):
    survives_random_kills(walkers, framework, use, 10, guard_kills=10)


def test_a_checkpoint_of_an_earlier_release_keeps_the_reports_that_it_has_weights_for(
    walkers, framework, earlier_release
):
    options = [{"kill": [1, 3, 0]}, {"kill": [1, 6, 0], "patience": 5}]
    job, trials = run_walks(walkers, walk_spec(framework, "best", options, earlier_release=earlier_release))
    assert [trial.metrics["batches"] for trial in trials] == [10, 4]
    assert list(curve(job, trials[0]).values()) == LOSSES
    if framework in ("lightning", "transformers"):  # which have kept their best model themselves
        assert list(curve(job, trials[1]).values()) == LOSSES
    else:
        assert curve(job, trials[1]) == {1: 0.75, 2: 0.5, 5: 0.25, 6: 0.5, 7: 0.75}
    assert_models_have_their_values(walkers, framework, job, trials)


def test_keras_2_resumes_its_callbacks_its_rate_and_each_of_its_models(walkers):
    options = [
        *pairs({"patience": 2}, {"plateau": True}, kill=[1, 6, 0]),
        *pairs({"models": 2}, kill=[2, 6, 0]),
    ]
    spec = walk_spec("keras", "best", options, {"env": {"TF_USE_LEGACY_KERAS": "1"}, "preload": ["tf_keras"]})
    job, trials = run_walks(walkers, spec)
    assert_pairs_agree(job, trials)
    assert_models_have_their_values(walkers, "keras", job, trials)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("torch", {"sharded": True, "momentum": 0.5, "rate": 0.08}),
        ("torch", {"only_rank_0_reports": True}),
        ("lightning", {"sharded": "model_parallel"}),
        ("transformers", {}),
    ],
)
def test_two_ranks_end_with_the_same_best_weights_as_without_a_restart(walkers, name, options):
    spec = walk_spec(
        name, "best", pairs(options, kill=[1, 6, 0]), TWO_RANKS, kills_guard=True, best_file=False
    )
    spec.search.max_parallel_trial_count = 1
    job, (whole, killed) = run_walks(walkers, spec)
    assert_pairs_agree(job, [whole, killed])
    assert len({*weights_by_rank(job, whole), *weights_by_rank(job, killed)}) == 1
    assert abs(killed.attributes["weights"][0] - 1) == pytest.approx(killed.value)
    assert killed.value < curve(job, killed)[7]


@pytest.mark.parametrize(
    ("name", "options", "reason"),
    [
        ("torch", {"only_rank_0_reports": True}, "every rank must report the same value"),
        ("lightning", {}, "this strategy would save only rank 0's shards"),
        ("transformers", {}, "the trainer would save only rank 0's shards"),
    ],
)
def test_shards_that_cannot_be_kept_in_step_are_refused(walkers, name, options, reason):
    job = walkers.run(walk_spec(name, "best", [options], {**TWO_RANKS, "max_attempts": 1}, sharded=True))
    assert reason in job.trial(1).reason


def test_each_fit_in_processes_that_lightning_starts_has_its_own_checkpoints(walkers):
    trainer = {"strategy": "ddp_spawn", "devices": 2, "max_epochs": 5}
    spec = walk_spec("lightning", "best", [{}], {"preload": False}, models=2, trainer=trainer)
    job, [trial] = run_walks(walkers, spec)
    assert trial.attributes["weights"] == [pytest.approx(1)] * 2
    assert "Restoring states" not in job.logs(1)


def test_a_train_trial_inherits_the_best_weights(walkers, framework):
    spec = walk_spec(framework, "best", [{}]).model_dump()
    block = {**spec["search"]["job"], "args": {"epochs": 1}}
    train = {"frequency": 1, "max_parallel_trial_count": 1, "inherit_checkpoints": True, "job": block}
    assert walkers.run({**spec, "train": train}).trial(2).attributes["weights"] == [1.25]


@pytest.mark.parametrize("name", ["keras", "lightning"])
def test_a_best_model_in_the_working_folder_and_averaged_weights_outlast_a_restart(walkers, name):
    options = [{"in_working_folder": True, "kill": [1, 6, 0]}, {"averages": True, "kill": [1, 7, LATE]}]
    job, trials = run_walks(walkers, walk_spec(name, "best", options))
    assert assert_models_have_their_values(walkers, name, job, trials) >= 3


def test_lightning_ends_each_epoch_once_when_it_counts_steps(walkers):
    options = pairs({"patience": 3}, {"plateau": True}, kill=[1, 6, 0])
    spec = walk_spec("lightning", "last", options, trainer={"max_steps": 16, "max_epochs": -1})
    assert_pairs_agree(*run_walks(walkers, spec))


@pytest.mark.parametrize("name", ["keras", "transformers"])
def test_a_training_that_a_callback_has_left_early_goes_on(walkers, name):
    job, [trial] = run_walks(walkers, walk_spec(name, "last", [{"leaves_at": 2, "kill": [1, 2, LATE]}]))
    assert (list(curve(job, trial).values()), trial.metrics["batches"]) == (LOSSES, 10)


@pytest.mark.parametrize("name", ["keras", "lightning"])
def test_a_training_that_goes_on_after_its_last_validation_says_so(walkers, name):
    options = [{"epochs": 2}, {"epochs": 3}]
    job, trials = run_walks(walkers, walk_spec(name, "last", options, validates_every=2, best_file=False))
    assert ["went on after the last validation" in job.logs(trial.id) for trial in trials] == [False, True]
