"""A suspension that meets another machine, a preemption, a stopping worker or a lost one."""

from contextlib import closing

import pytest

from tests.harness import Fleet, causes, job_spec, until
from tests.worker.attempt.test_suspending import FUNCTION, search, trained

ONE_ATTEMPT = {**FUNCTION, "max_attempts": 1}


@pytest.mark.system
@pytest.mark.parametrize("replicas", [1, 2])
def test_a_trial_continues_on_another_worker_from_its_files_in_s3(tmp_path, s3, replicas):
    with closing(Fleet(tmp_path, s3=s3)) as fleet:
        first = fleet.worker("first", slots=2, env={"NASQ_HOME": str(tmp_path / "first")})
        decider = search(fleet, {**FUNCTION, "replicas": replicas}, holds=[2])
        decider.suspend(2)
        first.terminate()
        first.wait(60)
        fleet.worker("second", slots=2, env={"NASQ_HOME": str(tmp_path / "second")})
        decider.start(1)
        trial = decider.ended()
        assert (trial.state, trial.value, trial.worker) == ("succeeded", 4, "second")
        for rank in range(replicas):
            assert trained(decider.job, rank=rank) == [[1, 2], [3, 4]]
        assert list(decider.job.steps(1)) == [1, 2, 3, 4]


def test_a_preemption_does_not_wait_for_the_moment_of_a_suspension(fleet):
    fleet.worker("only")
    decider = search(fleet, ONE_ATTEMPT, count=1, max_step=2, steps=2, holds=[1, 2])
    decider.has_checkpoint(1)
    fleet.open("search", 1)
    until(lambda: decider.field("curve_step", 1) == 2)  # where it is left to finish
    decider.judge(1, suspend="suspended by the test")
    urgent = fleet.client.submit(job_spec(1, priority=5))
    fleet.coordinator()
    assert urgent.wait(60).state == "succeeded"
    until(lambda: decider.job.trial(1).state == "succeeded")
    assert causes(fleet, decider.job, 1) == ["suspended", "succeeded"]
    assert trained(decider.job) == [[1, 2], []]


@pytest.mark.parametrize("fault", ["terminate", "kill"])
def test_a_worker_that_goes_while_its_trial_is_being_suspended_costs_no_attempt(hasty, fault):
    first = hasty.worker("first", env={"NASQ_GRACE_SECONDS": "3"})
    decider = search(hasty, ONE_ATTEMPT, count=1, holds=[1], on_sigterm="waits")
    decider.has_checkpoint(1)
    decider.judge(1, suspend="suspended by the test")
    until(lambda: "signalled" in decider.job.logs(1))
    getattr(first, fault)()
    hasty.coordinator()
    until(lambda: causes(hasty, decider.job, 1)[:1] == ["suspended"])
    hasty.worker("second")
    trial = decider.ended()
    assert (trial.state, trial.value) == ("succeeded", 4)
    assert [step for steps in trained(decider.job) for step in steps] == [1, 2, 3, 4]
