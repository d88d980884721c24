"""What a job may have as its baseline, and how a script gets it."""

import pytest

import nasq
from nasq.checks.baseline import check_baseline
from nasq.launchers.placeholders import filled_command
from nasq.pilot.job import pilot_of
from nasq.spec.update import apply_update

SPACE = {
    "lr": {"type": "float", "low": 1e-4, "high": 1e-1, "log": True},
    "model": {"width": [16, 32]},
    "optimizer": {"type": "branch", "options": {"adam": {}, "sgd": {"momentum": [0, 0.9]}}},
}


def spec_with(baseline, job=None, **more):
    search = {"max_trial_count": 9, "max_parallel_trial_count": 1, "job": job or {"function": "model:train"}}
    fields = {"metric": {"name": "score"}, "space": SPACE, "search": search, "baseline": baseline}
    return nasq.NasJobSpec.checked(fields | more)


@pytest.mark.parametrize(
    ("baseline", "words"),
    [
        ({}, []),
        ({"lr": 0.5, "epochs": 3}, ["--lr", "0.5", "--epochs", "3"]),
        ({"model": {"width": 100}}, ["--model.width", "100"]),
        ({"model": "resnet"}, ["--model", "resnet"]),
        ({"optimizer": "lion"}, ["--optimizer", "lion"]),
        ({"optimizer": {"kind": "lion", "beta": 1}}, ["--optimizer", "lion", "--optimizer.beta", "1"]),
        ({"optimizer": {"momentum": 0.5}}, ["--optimizer.momentum", "0.5"]),
    ],
)
def test_a_baseline_outside_the_space_becomes_flags(baseline, words):
    spec = spec_with(baseline, {"command": ["train"], "flags": "argparse"})
    assert filled_command(spec.search.job, spec.baseline, spec.space, {}) == ["train", *words]


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ([0.1], "baseline: expected a mapping of parameters"),
        ({"LR": 0.1}, "baseline.LR: is not in the space; did you mean 'lr'"),
        ({"model": {"widht": 3}}, "baseline.model.widht: is not in the space; did you mean 'width'"),
        ({"model.width": 3}, "has a dot; write it as model: {width: ...}"),
    ],
)
def test_a_mistyped_baseline_is_refused(baseline, message):
    with pytest.raises(nasq.InputError) as error:
        spec_with(baseline)
    assert message in str(error.value)


def test_a_number_in_quotes_is_a_number_where_the_space_has_numbers():
    baseline = spec_with({"lr": "1e-3", "model": {"width": "100"}, "name": "7"}).baseline
    assert repr(baseline) == "{'lr': 0.001, 'model': {'width': 100}, 'name': '7'}"


def test_a_baseline_must_have_what_a_command_without_flags_needs():
    job = {"command": ["train", "--lr={lr}"]}
    check_baseline(spec_with({"lr": 5}, job))
    check_baseline(spec_with({}, job | {"flags": "argparse"}))
    with pytest.raises(nasq.InputError, match=r"baseline: has no lr, which search.job.command needs"):
        check_baseline(spec_with({}, job))


def test_a_vertex_trainer_needs_a_baseline_from_its_space():
    with pytest.raises(nasq.InputError, match=r"baseline.*with `protocol: vertex`, it must be in the space"):
        check_baseline(spec_with({"lr": 5}, {"command": ["train"], "protocol": "vertex"}))


def test_an_update_cannot_change_the_baseline():
    with pytest.raises(nasq.InputError, match="baseline differs from the job's"):
        apply_update(spec_with({}), spec_with(None))


def test_the_count_of_train_trials_has_the_baseline_and_the_seeds_and_a_pilot_has_neither():
    train = {"frequency": 9, "max_parallel_trial_count": 2, "seeds": 5, "job": {"function": "model:train"}}
    spec = spec_with({}, train=train)
    assert spec.most_train_trials() == 15
    pilot = pilot_of(spec, 4)
    assert (pilot.baseline, pilot.train.seeds) == (None, 1)
