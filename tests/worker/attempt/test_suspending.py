"""Real workers suspend, continue and stop trials, on decisions that the test makes."""

import re
from contextlib import closing

import pytest

from nasq.display.text import savings
from tests.harness import SCORE, Fleet, causes, command, job_spec, until
from tests.support.decider import Decider

FUNCTION = {"function": "resuming:function"}
OBJECTIVE = {"function": "resuming:objective", "protocol": "optuna"}
SCRIPT = command("python", "resuming.py", metric_patterns={**SCORE, "step": r"epoch (\d+)"})
VERTEX = command("python", "resuming.py", protocol="vertex")


@pytest.fixture(scope="module")
def _workers(tmp_path_factory):
    with closing(Fleet(tmp_path_factory.mktemp("fleet"))) as fleet:
        # So long a grace period that no test could pass by waiting for its end.
        fleet.worker("only", slots=2, env={"NASQ_GRACE_SECONDS": "600"})
        yield fleet


@pytest.fixture
def workers(_workers):
    yield _workers
    for job in _workers.client.jobs():
        job.cancel()
    _workers.assert_nothing_is_held()
    for gate in _workers.gates.iterdir():
        gate.unlink()


def search(fleet, job=FUNCTION, max_step=None, count=9, **args):
    spec = job_spec(count, 1, job=job, args={"gates": str(fleet.gates), **args})
    return Decider(fleet, spec, max_step=max_step)


def trained(job, trial=1, rank=0):
    """The steps that each attempt has trained."""
    logs = (job.logs(trial, attempt=n + 1, rank=rank) for n in range(job.trial(trial).attempts))
    return [list(map(int, re.findall(r"trained (\d+)", log))) for log in logs]


def renewed(fleet, decider):
    """Wait until the worker of trial 1 has known the ledger's state for half a second."""
    expiry = lambda: fleet.redis.zscore(f"nasq:job:{decider.job.id}:leases", 1)  # noqa: E731
    before = expiry()
    until(lambda: expiry() > before)
    told = expiry()
    until(lambda: expiry() >= told + 500)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (FUNCTION, {"saves": "after"}),
        (FUNCTION, {"saves": "before", "on_sigterm": "returns"}),
        (FUNCTION, {"on_sigterm": "raises"}),
        (SCRIPT, {"on_sigterm": "returns"}),
        (VERTEX, {}),
        (OBJECTIVE, {"saves": "before"}),
        ({**FUNCTION, "replicas": 2}, {"on_sigterm": "returns"}),
    ],
)
def test_a_trial_that_is_suspended_twice_trains_each_step_once(workers, job, options):
    decider = search(workers, {**job, "max_attempts": 1}, holds=[1, 2], **options)
    for step in (1, 2):
        decider.suspend(step)
        assert decider.field("curve", 1) == [[each, each] for each in range(1, step + 1)]
        workers.assert_nothing_is_held()
        decider.start(1)
    trial = decider.ended()
    assert (trial.state, trial.value) == ("succeeded", 4)
    assert causes(workers, decider.job, 1) == ["suspended", "suspended", "succeeded"]
    for rank in range(job.get("replicas", 1)):
        assert trained(decider.job, rank=rank) == [[1], [2], [3, 4]]
    assert decider.field("curve", 1) == [[1, 1], [2, 2], [4, 4]]
    assert 0 < decider.field("curve_seconds", 1) <= decider.field("seconds", 1)


@pytest.mark.parametrize(
    ("job", "options"),
    [
        (FUNCTION, {"saves": "never"}),
        (FUNCTION, {"every": 2, "saves": "before"}),
        ({"function": "resuming:unnumbered"}, {}),
    ],
)
def test_a_trial_without_a_recent_checkpoint_to_resume_from_is_not_suspended(workers, job, options):
    first = int(job == FUNCTION)  # nasq numbers steps from 0
    decider = search(workers, job, holds=[2, 3], **options)
    decider.judge(first + 1)
    workers.open("search", 2)
    decider.judge(first + 2, suspend="suspended by the test")
    assert not decider.field("has_checkpoint", 1)
    workers.open("search", 3)
    assert (decider.ended().state, trained(decider.job)) == ("succeeded", [[1, 2, 3, 4]])


def test_a_trial_is_not_signalled_while_it_writes_its_checkpoint(workers):
    decider = search(workers, saves="slowly", holds=[1])
    decider.has_checkpoint(1)
    decider.judge(1, suspend="suspended by the test")
    renewed(workers, decider)
    workers.open("search", "saved")
    decider.suspended()
    decider.start(1)
    assert (decider.ended().value, trained(decider.job)) == (4, [[1], [2, 3, 4]])


def test_a_step_that_is_still_being_reported_is_not_on_the_curve(workers):
    decider = search(workers, {"function": "resuming:running_mean"}, holds=[3])
    decider.due(2)
    assert (decider.field("curve", 1), decider.field("repeats_steps")) == ([[1, 1], [2, 2]], 1)
    workers.open("search", 3)
    decider.ended()
    assert decider.field("curve_step", 1) == 4


def test_a_trial_at_its_last_step_is_not_due_and_may_finish(workers):
    decider = search(workers, max_step=4, holds=[3, 4])
    decider.has_checkpoint(3)
    workers.open("search", 3)
    until(lambda: decider.field("curve_step", 1) == 4)
    decider.judge(3, suspend="decided too late")
    renewed(workers, decider)
    workers.open("search", 4)
    assert (decider.ended().state, decider.field("due_step", 1)) == ("succeeded", 3)
    assert causes(workers, decider.job, 1) == ["succeeded"]


def test_a_trial_that_goes_past_max_step_is_judged_again(workers):
    decider = search(workers, max_step=2, holds=[3])
    decider.suspend(3)
    assert trained(decider.job) == [[1, 2, 3]]


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_trial_that_is_short_of_max_step_is_stopped_at_once(workers, replicas):
    decider = search(workers, {**FUNCTION, "replicas": replicas}, 4, holds=[1], on_sigterm="returns")
    decider.judge(1, stop="stopped by the test")
    assert (decider.ended().state, trained(decider.job)) == ("stopped", [[1]])


def test_a_stopped_trial_may_end_by_itself_until_the_length_of_a_trial_is_known(workers):
    decider = search(workers, steps=2, holds=[1, 2])
    workers.open("search", 1)
    decider.judge(2, stop="stopped by the test")
    renewed(workers, decider)
    workers.open("search", 2)
    assert decider.ended().state == "succeeded"

    (workers.gates / "search-1").unlink()
    decider.start({"x": 1})
    decider.judge(1, 2, stop="stopped by the test")
    assert (decider.ended(2).state, trained(decider.job, 2)) == ("stopped", [[1]])


def test_should_prune_gives_the_decision(workers):
    decider = search(workers, OBJECTIVE, saves="never", steps=9)
    decider.judge(1)
    decider.judge(2, stop="stopped by the test")
    trial = decider.ended()
    assert (trial.state, trial.reason, trained(decider.job)) == ("stopped", "stopped by the test", [[1, 2]])
    assert "told to stop" in decider.job.logs(1)


def test_an_objective_that_saves_after_should_prune_is_suspended_once_it_has_saved(workers):
    decider = search(workers, OBJECTIVE, holds=[2])
    decider.judge(1)
    decider.suspend(2)
    decider.start(1)
    decider.judge(4)
    assert (decider.ended().value, trained(decider.job)) == (4, [[1, 2], [3, 4]])


def test_should_prune_lets_a_trial_go_on_while_the_coordinator_is_down(workers):
    decider = search(workers, OBJECTIVE, saves="never", steps=5000)
    assert (decider.ended().state, decider.field("curve_step", 1)) == ("succeeded", 5000)


def test_the_cost_of_a_restart_is_measured(workers):
    decider = search(workers, holds=[2], seconds=0.2, steps=5)
    decider.suspend(2)
    assert decider.field("restart_seconds") is None
    decider.start(1)
    decider.ended()
    assert 0 <= decider.field("restart_seconds") < decider.field("seconds", 1)
    assert [each["began_again"] for each in decider.field("restarts")] == [False]


def test_two_restarts_that_begin_again_end_a_jobs_suspensions(workers):
    decider = search(workers, holds=[3], seconds=0.2, resumes=False)
    decider.suspend(3)
    decider.start({"x": 1})
    decider.suspend(3, 2)
    workers.open("search", 3)
    for trial in (1, 2):
        assert not decider.field("begins_again")
        decider.start(trial)
        assert (decider.ended(trial).value, trained(decider.job, trial)) == (4, [[1, 2, 3], [1, 2, 3, 4]])
    assert decider.field("begins_again")
    assert "they do not resume from their checkpoints" in savings(decider.job.summary())


def test_a_restart_whose_checkpoint_is_lost_proves_nothing(workers):
    decider = search(workers, holds=[2], seconds=0.1)
    decider.suspend(2)
    for file in (workers.folder / "home" / "artifacts" / decider.job.id).rglob("rank-0"):
        file.unlink()
    workers.open("search", 2)
    decider.start(1)
    assert (decider.ended().value, trained(decider.job)) == (4, [[1, 2], [1, 2, 3, 4]])
    assert decider.field("restarts") is None
