"""The Keras callback and the cost helper, in real trials."""

import re

import pytest

from tests.harness import job_spec, running, until

pytestmark = pytest.mark.system


@pytest.mark.parametrize("legacy", ["0", "1"])
def test_a_restart_goes_on_from_the_last_epoch_and_an_oversized_model_never_trains(ready, legacy):
    job = {"function": "with_keras:train", "env": {"TF_USE_LEGACY_KERAS": legacy}}
    goals = {
        "metric": {"name": "loss", "goal": "minimize"},
        "constraints": [{"metric": "parameters", "max": 20}],
    }
    job = ready.client.submit(job_spec(2, space={"x": [3, 4]}, job=job, **goals))
    running(job, 1)
    until(lambda: job.trial(2).state == "infeasible")
    job.cancel()
    job.wait(30)
    job.resume()
    trial = job.wait(120).best
    assert job.trial(2).reason == "parameters is 25, above the limit of 20"
    assert (trial.attempts, trial.metrics["parameters"]) == (2, 19)
    assert 0 < trial.metrics["latency_ms"] < 2000
    assert [step for step, metrics in job.steps(1).items() if "loss" in metrics] == [1, 2, 3, 4]
    assert re.findall(r"began epoch (\d)", job.logs(1)) == ["3", "4"]
    assert trial.value == pytest.approx(trial.metrics["straight"], rel=1e-6)  # so the optimizer came back too
    assert "history of 4" in job.logs(1)
    assert "checkpoint already has 4 epochs" in job.logs(1)


@pytest.mark.parametrize("legacy", ["0", "1"])
def test_a_train_trial_inherits_weights_but_keeps_its_own_rate_and_epochs(ready, legacy):
    block = {"function": "with_keras:inherit", "env": {"TF_USE_LEGACY_KERAS": legacy}}
    spec = job_spec(1, space={"x": [3]}, job=block, train=(1, 1, block), metric={"name": "final"})
    spec.train.inherit_checkpoints = True
    job = ready.run(spec)
    assert job.state == "succeeded", job.reason
    losses = [metrics["loss"] for metrics in job.steps(2).values()]
    assert losses == pytest.approx([job.trial(1).value] * 2, rel=1e-5)
