"""What happens to a silent trial that has no `stall_timeout`."""

from contextlib import closing

import pytest

from tests.harness import Fleet, causes, job_spec


def silent(how, seconds, **more):
    job = {"function": "silent:run", "max_attempts": 1, **more}
    return job_spec(2, 1, job=job, args={"how": how, "seconds": seconds}, keep=None)


@pytest.mark.system
def test_a_trial_that_hangs_is_restarted_and_one_that_works_in_silence_succeeds(tmp_path):
    """With this lease, the first restart comes after 45 seconds. The jobs wait for that side by side."""
    with closing(Fleet(tmp_path, lease=1.5)) as fleet:
        fleet.coordinator("--no-reconciler")
        fleet.worker("one", slots=9)
        submit = fleet.client.submit
        slow = submit(silent("computes", 52))
        hung = submit(silent("hangs once", 600))
        gang = submit(silent("hangs once", 600, replicas=2))
        saving = submit(silent("saves", 65))
        patient = submit(silent("computes", 65, stall_timeout=600))
        training = submit(job_spec(2, 1, train=(1, 1, {"function": "silent:first_training_hangs"})))

        assert hung.wait(120).state == "succeeded"
        for job in (hung, gang, slow):
            assert (job.wait(120).best.id, causes(fleet, job, 2)) == (2, ["stalled", "succeeded"])
        for job in (saving, patient):
            assert (job.wait(60).best.id, causes(fleet, job, 2)) == (2, ["succeeded"])
        assert training.wait(60).counts["train"]["succeeded"] == 2
        assert causes(fleet, training, training.trials("train")[0].id) == ["stalled", "succeeded"]
        fleet.assert_nothing_is_held()
