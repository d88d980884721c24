"""Real fleets that keep to a deadline or to a number of GPU hours."""

import json
from datetime import UTC, datetime, timedelta

import pytest

import nasq
from tests.harness import job_spec, until
from tests.support.web import fetch, start_dashboard

pytestmark = pytest.mark.system


def timed_spec(search_seconds, train_seconds, gpus=0, frequency=10, **limits):
    """A search with no trial count, in which a higher x is better and trials only sleep."""

    def job(seconds):
        command = ["sh", "-c", f"sleep {seconds}; echo score={{x}} | tee $NASQ_OUTPUT_DIR/model"]
        return {
            "function": None,
            "command": command,
            "metric_patterns": {"score": r"score=(\d+)"},
            "gpus": gpus,
        }

    train = (frequency, 2, job(train_seconds))
    return job_spec(None, 4, size=10**6, algorithm="random", job=job(search_seconds), train=train, **limits)


def assert_leader_is_trained(job):
    leader = max(job.trials("search", "succeeded"), key=lambda trial: trial.value)
    assert job.best().search_trial == leader.id


def test_jobs_with_no_trial_count_end_within_their_budgets_with_their_leaders_trained(fleet):
    fleet.coordinator()
    fleet.worker("one", "--gpus=0,1", slots=5)
    fleet.worker("two", slots=5)
    submitted = fleet.nasq("submit", fleet.write(timed_spec(1, 8, frequency=1000, deadline="90s")))
    assert "Deadline: " in submitted.err()
    job = fleet.client.job(submitted.out().strip())
    gpu_job = fleet.client.submit(timed_spec(1, 6, gpus=0.5, max_gpu_hours=0.03))

    until(lambda: job.summary().eta and job.trials("train", "running"))
    assert job.trials("train")[0].round is None  # started early, to learn its length
    assert "left; deadline " in fleet.nasq("show", job.id).out()
    metrics = fetch(f"{start_dashboard(fleet).url}/metrics")[1]
    for name in ("job_gpu_hours", "job_slot_hours", "job_eta_timestamp_seconds", "trial_seconds"):
        assert f'nasq_{name}{{job_id="{job.id}"' in metrics

    summary = job.wait(120)
    assert (summary.state, summary.reason) == ("succeeded", "the search stopped for the job's deadline")
    assert summary.deadline - summary.created_at == timedelta(seconds=90)
    assert timedelta(seconds=60) < summary.ended_at - summary.created_at <= timedelta(seconds=90)
    assert_leader_is_trained(job)
    print("ended after", summary.ended_at - summary.created_at, summary.counts)

    assert gpu_job.wait(120).reason == "the search stopped for the job's max_gpu_hours"
    shown = json.loads(fleet.nasq("show", gpu_job.id, "--json").out())
    hours = sum(trial["seconds"] for trial in shown["search_trials"] + shown["train_trials"]) / 3600
    assert shown["usage"] == pytest.approx({"slot_hours": hours, "gpu_hours": hours / 2})
    assert 0.015 < shown["usage"]["gpu_hours"] <= 0.03
    assert (shown["state"], shown["budget"], shown["eta"]) == ("succeeded", None, None)
    assert_leader_is_trained(gpu_job)
    print("used", shown["usage"])
    with pytest.raises(
        nasq.InputError, match=r"max_gpu_hours: the job has used .* of its 0.01; give a larger"
    ):
        gpu_job.resume(update=timed_spec(1, 6, gpus=0.5, max_gpu_hours=0.01))


def test_a_search_that_stopped_before_any_training_had_run_goes_on_once_there_is_room(fleet):
    fleet.coordinator()
    fleet.worker("one", slots=4)
    spec = timed_spec(0.5, 0.5, frequency=1000, deadline="40s")
    spec.train.job.labels = ["late"]
    job = fleet.client.submit(spec)
    until(lambda: fleet.ledger.budget.facts(job.id).sampling_stopped and not job.trials("search", "running"))
    searched = len(job.trials("search", "succeeded"))
    fleet.worker("late", "--label=late", "--reserved", slots=2)
    summary = job.wait(60)
    assert (summary.state, summary.reason) == ("succeeded", "the search stopped for the job's deadline")
    assert len(job.trials("search", "succeeded")) > searched + 4
    assert summary.ended_at <= summary.deadline
    assert_leader_is_trained(job)


def test_at_the_deadline_whatever_runs_is_stopped_and_a_new_deadline_continues_it(hasty):
    hasty.coordinator()
    hasty.worker("one", slots=3)
    deadline = datetime.now(UTC) + timedelta(seconds=12)
    job = hasty.client.submit(job_spec(2, train=(2, 1, {"args": hasty.held()}), deadline=deadline))
    summary = job.wait(60)
    assert (summary.state, summary.best.stage) == ("failed", "search")
    assert summary.reason == "the job reached its deadline, and no train trial succeeded"
    hasty.assert_nothing_is_held()

    until(lambda: datetime.now(UTC) > deadline)
    with pytest.raises(nasq.InputError, match=f"deadline: is in the past.*nasq resume {job.id} --update"):
        job.resume()
    with pytest.raises(nasq.InputError, match="deadline: is in the past"):
        hasty.client.submit(job.spec)
    job.resume(update=job_spec(2, train=(2, 1), deadline="1h"))
    assert (job.wait(60).state, job.reason, job.best().search_trial) == ("succeeded", None, 2)
