"""What the helpers share, with one number for a model and a trial that prints its reports."""

import json
import pickle

import pytest

import nasq
from nasq.runtime.training import Training
from nasq.runtime.trial import NEW_TRAINING


class Number:
    value = None

    def copy(self, path):
        return self.value

    def load(self, weights):
        self.value = weights


@pytest.fixture
def trial(tmp_path):
    trial = nasq.Trial({}, output_dir=tmp_path / "output", checkpoint_dir=tmp_path / "checkpoints")
    trial._objectives, trial._uses_best = {"score": "maximize"}, True
    return trial


def train(trial, reports):
    """Report each pair of a step and a score. Return the index of the one whose weights are left."""
    model, training = Number(), Training(trial, "numbers", saves=False, is_first_rank=True)
    training.begin(model)
    for index, (step, score) in enumerate(reports):
        model.value = index
        trial.report(score=score, step=step)
    training.end()
    return model.value


@pytest.mark.parametrize(
    ("reports", "kept"),
    [
        ([(1, 0.5), (2, 0.5), (3, 0.1)], 0),
        ([(1, 0.5), (2, 0.9), (2, 0.4), (3, 0.1)], 0),
        ([(1, 0.5), (2, 0.9), (2, 0.6), (3, 0.1)], 2),
        ([(1, float("inf")), (2, 0.2), (3, float("nan"))], 1),
        ([(None, 0.2), (None, 0.7), (None, 0.3)], 1),
    ],
)
def test_the_weights_of_the_step_that_counts_are_left(trial, reports, kept):
    assert train(trial, reports) == kept


def test_a_new_training_keeps_only_the_reports_that_belong_to_no_model(trial, capsys):
    trial.report(0, score=0.9, flops=10)
    train(trial, [(1, 0.5)])
    trial.report(1, mean=0.5)
    train(trial, [(1, 0.4)])
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert lines[-4:] == [
        {NEW_TRAINING: True},
        {"flops": 10, "step": 0},
        {"mean": 0.5, "step": 1},
        {"score": 0.4, "step": 1},
    ]


def test_a_trial_is_pickled_without_its_running_training(trial):
    model = Number()
    model.value = lambda: "which cannot be pickled"
    Training(trial, "numbers", saves=False, is_first_rank=True).begin(model)
    assert pickle.loads(pickle.dumps(trial)).checkpoint_dir == trial.checkpoint_dir
