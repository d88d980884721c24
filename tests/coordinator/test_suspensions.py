"""Real fleets whose jobs suspend trials: within budgets, and through a user's changes and a restart."""

import pytest

from tests.harness import causes, until
from tests.support.decisions import modelled

pytestmark = pytest.mark.system

STEPS = 8
STOPPED_FOR = "the search stopped for the job's"


def curves_job(count, parallel=3, gpus=0, seconds=0.3, **more):
    block = {"function": "curves:saves_each_step", "gpus": gpus}
    args = {"steps": STEPS, "seconds": seconds}
    return modelled(
        count, parallel, max_step=STEPS, size=10**4, algorithm="random", job=block, args=args, **more
    )


def assert_ended_well(fleet, job):
    summary, trials = job.wait(120), job.trials("search")
    assert (summary.state, summary.suspended, summary.doubts) == ("succeeded", 0, {})
    assert {trial.state for trial in trials} <= {"succeeded", "stopped", "cancelled"}
    assert not any(trial.attempts for trial in trials if trial.state == "cancelled")
    assert any("suspended" in causes(fleet, job, trial.id) for trial in trials)
    assert all(trial.step == STEPS for trial in trials if trial.state == "succeeded")
    return summary


def test_a_search_goes_on_through_a_pause_a_cancel_and_a_new_coordinator(fleet):
    coordinator = fleet.coordinator("--no-reconciler")
    fleet.worker("one", slots=3)
    job = fleet.client.submit(curves_job(24))
    until(lambda: job.summary().suspended > 1)
    job.pause()
    until(lambda: not job.trials(state="running"))
    job.cancel()
    assert (job.wait(30).suspended, job.trials(state="queued")) == (0, [])
    coordinator.terminate()
    coordinator.wait(30)
    job.resume()
    fleet.coordinator()
    summary = assert_ended_well(fleet, job)
    assert (summary.completions, summary.saved_seconds > 0) == (24, True)
    stopped = [
        fleet.folder / "home/artifacts" / job.id / str(each.id) for each in job.trials(state="stopped")
    ]
    assert all(folder.exists() for folder in stopped)
    until(lambda: not any(list(folder.rglob("step")) for folder in stopped))


def test_searches_end_within_their_budgets_with_no_trial_cut_off(fleet):
    fleet.coordinator()
    fleet.worker("one", "--gpus=0,1,2", slots=6)
    timed = fleet.client.submit(curves_job(None, deadline="30s"))
    counted = fleet.client.submit(curves_job(None, gpus=1, max_gpu_hours=0.025))
    until(lambda: timed.summary().eta and counted.summary().eta)
    summary = assert_ended_well(fleet, timed)
    assert (summary.reason, summary.ended_at < summary.deadline) == (f"{STOPPED_FOR} deadline", True)
    summary = assert_ended_well(fleet, counted)
    assert (summary.reason, summary.usage.gpu_hours < 0.025) == (f"{STOPPED_FOR} max_gpu_hours", True)
