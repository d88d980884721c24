"""The model that each of the four helpers leaves has the trial's value, also after a restart.

Most trainings here are killed and restarted within one attempt, which is quick.
`tests/frameworks/test_helper_restarts.py` has the slower cases.
"""

from functools import cache

import pytest

from tests.harness import running
from tests.support.walks import (
    FRAMEWORKS,
    LATE,
    LOSSES,
    assert_models_have_their_values,
    assert_pairs_agree,
    curve,
    pairs,
    run_walks,
    succeeded_trials,
    survives_random_kills,
    walk_spec,
)

pytestmark = pytest.mark.system

STOPS = {"patience": 2, "breaks_at": 6}
STREAM = {"stream": True}
SECOND_FIT = {"second_fit": 4, "best_file": False}
AVERAGES = {"averages": True, "best_file": False}
CASES = {
    "best": {
        "stops": (
            FRAMEWORKS,
            [*pairs(STOPS, {"plateau": True}, kill=[1, 6, 0]), *pairs(STOPS, kill=[1, 6, LATE])],
        ),
        "two models": (FRAMEWORKS, [{"models": 2, "kill": [2, 3, 0]}, {"models": 2, "checkpoints": False}]),
        "stream": (
            ["lightning", "transformers"],
            [*pairs(STREAM, STREAM | {"patience": 2}, kill=[1, 6, 0]), *pairs(STREAM, kill=[1, 7, LATE])],
        ),
        "turns back": (
            ["keras", "lightning"],
            [{"epochs": 3, "turns_back": True, "kill": [1, 2, operations]} for operations in range(1, 18, 2)],
        ),
    },
    "last": {
        "best file": (["keras", "lightning"], [{"best_file": True}, {"best_file": False}]),
        "averages": (["keras"], [AVERAGES | {"swaps": False}, AVERAGES]),
        "second fit": (
            ["keras"],
            [*pairs(SECOND_FIT, kill=[1, 6, 0]), *pairs(SECOND_FIT | {"patience": 2}, kill=[1, 2, 0])],
        ),
    },
}
"""By the metric's `use` and a case's name: the frameworks that run it, and the options of its trials."""


@pytest.fixture(scope="module")
def walked(walker):
    """A function that gives a case's job and trials. Cases share a job, to import its framework once."""

    @cache
    def run(framework, use):
        names, options = [], []
        for name, (frameworks, trials) in CASES[use].items():
            if framework in frameworks:
                names += [name] * len(trials)
                options += trials
        job, trials = run_walks(walker, walk_spec(framework, use, options))
        return job, list(zip(names, trials, strict=True))

    def case(framework, use, wanted):
        job, trials = run(framework, use)
        return job, [trial for name, trial in trials if name == wanted]

    return case


@pytest.mark.parametrize("use", ["last", "best"])
def test_the_saved_models_have_the_trials_value_after_a_kill(walker, framework, use):
    survives_random_kills(walker, framework, use, 4, guard_kills=int(use == "best"))


def test_a_restart_changes_neither_when_a_training_stops_nor_its_learning_rate(walked, framework):
    job, trials = walked(framework, "best", "stops")
    assert_pairs_agree(job, trials)
    assert list(curve(job, trials[1]).values()) == LOSSES[:6]
    assert [trial.attributes["weights"] for trial in trials] == [[1]] * 6
    if framework != "transformers":
        assert list(curve(job, trials[3]).values())[4:] == [0.25, 0.375, 0.4375]


def test_each_model_of_a_trial_has_its_own_checkpoints_and_the_last_gives_the_result(walked, framework):
    job, trials = walked(framework, "best", "two models")
    for trial in trials:
        assert (trial.attributes["weights"], list(curve(job, trial).values())) == ([1, 1], LOSSES)
    repeated = 2 if framework == "torch" else 0  # a loop always runs its last epoch
    assert trials[0].metrics["batches"] == 10 + repeated


def test_new_code_keeps_only_the_weights_and_the_epoch(walkers, framework):
    kills = [{"kill": [1, 6, 0]}, {"kill": [1, 7, LATE]}]
    job = walkers.client.submit(walk_spec(framework, "best", kills, waits=True))
    for number in (1, 2):
        running(job, number)
    job.cancel()
    job.wait(60)
    update = walk_spec(framework, "best", [{"rate": 8.0, "decay": 0.5}, {"rate": 0.5}])
    job.resume(update=update, keep_checkpoints=True)
    job.wait(120)
    trials = succeeded_trials(job)
    last = 1.5 if framework == "torch" else 1.75  # a loop saves no checkpoint after its last epoch
    assert [curve(job, trial) for trial in trials] == [{6: 0.75, 7: 1}, {7: last}]
    assert_models_have_their_values(walkers, framework, job, trials)


@pytest.mark.parametrize("name", ["lightning", "transformers"])
def test_each_validation_of_an_endless_stream_is_reported_and_saved(walked, name):
    job, trials = walked(name, "best", "stream")
    assert_pairs_agree(job, trials)
    assert curve(job, trials[1]) == dict(zip(range(2, 15, 2), LOSSES, strict=True))
    assert [trial.metrics["batches"] for trial in trials] == [14, 4, 12, 2, 14, 0]
    assert [trial.attributes["weights"] for trial in trials] == [[1]] * 6


@pytest.mark.parametrize("name", ["keras", "lightning"])
def test_a_best_only_file_that_is_not_the_reported_model_is_warned_of(walked, name):
    _, trials = walked(name, "last", "best file")
    [warning] = trials[0].warnings
    assert "has the best weights, and val_loss is that of the last" in warning
    assert trials[1].warnings == []


def test_averaged_keras_weights_that_were_never_validated_are_warned_of(walked):
    _, trials = walked("keras", "last", "averages")
    assert [["SwapEMAWeights" in each for each in trial.warnings] for trial in trials] == [[True], []]


def test_a_second_keras_fit_goes_on_from_the_first_through_a_restart(walked):
    job, trials = walked("keras", "last", "second fit")
    assert_pairs_agree(job, trials)
    assert trials[1].attributes == {"weights": [1.75], "history": LOSSES}
    assert (trials[3].attributes["weights"], trials[3].value) == ([1], 0)


@pytest.mark.parametrize("name", ["keras", "lightning"])
def test_a_best_model_whose_epoch_is_repeated_with_a_worse_score_is_taken_back(walker, walked, name):
    job, trials = walked(name, "best", "turns back")
    assert {0.75, 0.5} <= {trial.value for trial in trials}  # so kills came before and after the checkpoint
    assert assert_models_have_their_values(walker, name, job, trials) == 2 * len(trials)
