"""What a new job takes over from an earlier job's baseline."""

import pytest

from nasq.samplers.base import Evaluation
from nasq.samplers.warm_start import transfer_results
from tests.harness import job_spec
from tests.samplers.objective import optuna_spec

SPACE = {"x": [1, 2, 3], "y": [1, 2]}


def transferred(baseline, new):
    old = job_spec(space=SPACE, baseline=baseline)
    return transfer_results([Evaluation(old.baseline, "succeeded", {"score": 1})], old, new)


@pytest.mark.parametrize("baseline", [{}, {"x": 1}, {"x": 9, "y": 1}, {"x": 1, "y": 1, "width": 8}], ids=str)
def test_a_baseline_outside_the_space_is_not_taken_for_an_architecture(baseline):
    assert transferred(baseline, job_spec(space=SPACE)) == []
    assert transferred(baseline, job_spec(space=SPACE, baseline=baseline)) == []
    assert transferred(baseline, optuna_spec()) == []


@pytest.mark.parametrize("baseline", [{"x": 1, "y": 1}, {"x": 9, "y": 1}], ids=str)
def test_a_baseline_in_the_new_space_is_an_exact_result(baseline):
    [result] = transferred(baseline, job_spec(space=SPACE | {"x": [1, 9]}))
    assert (result.params, result.exact) == (baseline, True)
