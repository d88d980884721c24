"""What becomes of a pruned trial that ends with status 0, under the default grace period."""

import pytest

from tests.compat.test_optuna import objective_job
from tests.harness import job_spec, until


def pruning(fleet, function, **job):
    spec = job_spec(2, 1, job={"function": f"pruned:{function}", **job}, args=fleet.held(), keep=None)
    spec.search.early_stopping = {"factor": 2}
    return fleet.client.submit(spec)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_pruned_trial_that_has_finished_its_training_succeeds(ready, tmp_path, replicas):
    job = pruning(ready, "saves", replicas=replicas)
    until(lambda: ready.redis.hget(f"nasq:job:{job.id}:trial:2", "halted"))
    expiry = lambda: ready.redis.zscore(f"nasq:job:{job.id}:leases", 2) or float("inf")  # noqa: E731
    told = expiry()
    until(lambda: expiry() >= told + 1000)  # its worker has known for a second
    ready.open("search", 1)
    job.wait(60)
    assert (job.trial(2).state, job.trial(2).value, job.trial(2).reason) == ("succeeded", 10, None)
    assert (job.download(tmp_path / "winner") / "model").read_text() == "whole"


def test_a_trial_that_still_trains_is_stopped_at_its_next_step_even_if_it_then_returns_a_value(ready):
    job = pruning(ready, "obeys")
    assert (job.wait(60).best.id, job.trial(2).state) == (1, "stopped")
    assert len(job.steps(2)) <= 3


def test_an_objective_that_leaves_its_loop_for_should_prune_is_stopped(ready):
    spec = objective_job("pruning", 2, 1, search={"early_stopping": {"factor": 2}})
    spec.search.job.function = "pruned:breaks"
    job = ready.run(spec, first=[{"height": 0.9}, {"height": 0.1}])
    assert [trial.state for trial in job.trials()] == ["succeeded", "stopped"]
    assert job.trial(2).reason.startswith("stopped early: at step 1")
