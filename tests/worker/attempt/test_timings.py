"""A neighbour's load must not decide a timing that a job limits or ranks by. Both workers share a machine."""

import pytest

from tests.harness import causes, job_spec, running, until

FAST = [{"metric": "latency_ms", "max": 50}]
AGAIN = "timed_beside_others"


def neighbour(fleet):
    job = fleet.client.submit(job_spec(1, job={"function": "timed:neighbour"}, args=fleet.held()))
    running(job, 1)
    return job


def measuring(fleet, function="measure", name="latency_ms", block=None, **top):
    job = {"function": f"timed:{function}", "args": fleet.held(name=name), **(block or {})}
    return fleet.client.submit(job_spec(3, measure={"job": job, "max_trial_count": 3}, keep=None, **top))


def after_its_first_attempt(fleet, job):
    """Let the neighbour end once trial 1 has run beside it."""
    until(lambda: any(causes(fleet, job, 1)))
    fleet.open("neighbour", 0)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("latency_ms", {"constraints": FAST}),
        ("inferenceTime", {"objectives": [{"name": "inferenceTime", "goal": "minimize"}]}),
    ],
)
def test_a_measure_trial_is_timed_again_alone_and_later_ones_run_alone_at_once(ready, name, use):
    neighbour(ready)
    job = measuring(ready, name=name, **use)
    after_its_first_attempt(ready, job)
    job.wait(60)
    assert [trial.metrics[name] for trial in job.trials("search")] == [1, 2, 3]
    attempts = [ready.ledger.read.attempts(job.id, trial.id) for trial in job.trials("measure")]
    assert [[each.resources.exclusive for each in of] for of in attempts] == [[False, True], [True], [True]]
    ready.assert_nothing_is_held()


@pytest.mark.parametrize(
    "options",
    [
        {"function": "counts", "constraints": [{"metric": "parameters", "max": 1500}]},
        {"function": "counts", "objectives": [{"name": "parameters", "goal": "minimize"}]},
        {"constraints": [{"metric": "latency_ms", "max": 500}]},
        {"objectives": [{"name": "latency_ms", "goal": "minimize"}], "block": {"exclusive": False}},
    ],
)
def test_a_stage_that_counts_meets_its_limit_or_asks_to_share_does_not_empty_the_machine(ready, options):
    other = neighbour(ready)
    job = measuring(ready, **options)
    assert (job.wait(60).state, other.state) == ("succeeded", "running")
    assert {trial.attempts for trial in job.trials()} == {1}


def test_a_trial_that_waits_to_be_timed_leaves_no_slot_idle_behind_a_training(ready):
    training = {"function": "timed:neighbour", "args": ready.held()}
    running(ready.client.submit(job_spec(1, train=(1, 1, training))), 2)
    job = measuring(ready, constraints=FAST)
    until(lambda: "waits for a machine to itself" in (job.trial(1).reason or ""))
    assert "`exclusive: false` takes it beside other trials" in job.trial(1).reason
    assert ready.run(job_spec(4)).state == "succeeded"
    ready.open("neighbour", 0)
    assert job.wait(60).counts["search"]["succeeded"] == 3


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_search_trial_that_seems_too_slow_is_timed_alone_and_then_trains_beside_others(ready, replicas):
    neighbour(ready)
    block = {"function": "timed:times_first", "replicas": replicas}
    job = ready.client.submit(job_spec(1, job=block, args=ready.held(), constraints=FAST))
    after_its_first_attempt(ready, job)
    assert job.trial(1).state != "infeasible"
    running(job, 1, "latency_ms", 1)
    assert ready.run(job_spec(1)).state == "succeeded"
    ready.open("search", 0)
    assert (job.wait(60).state, causes(ready, job, 1)) == ("succeeded", [AGAIN, "succeeded"])
    assert not ready.ledger.read.fleet().exclusive


def test_a_trial_that_is_timed_alone_has_the_same_threads_as_its_peers(fleet):
    fleet.worker("box", "--cpu-slots=2", slots=2, env={"OMP_NUM_THREADS": None})
    job = fleet.run(job_spec(1, job={"function": "timed:slow_at_first"}, constraints=FAST))
    assert causes(fleet, job, 1) == [AGAIN, "succeeded"]
    assert job.logs(1, 1).split()[-1] == job.logs(1, 2).split()[-1]


def test_a_short_trial_that_is_too_slow_even_alone_and_from_its_start_is_infeasible(ready):
    limit = [{"metric": "train_seconds", "max": 1}]
    job = ready.run(
        job_spec(2, 1, job={"function": "timed:times_last"}, args=ready.held(), constraints=limit)
    )
    assert [causes(ready, job, trial) for trial in (1, 2)] == [["succeeded"], [AGAIN, "infeasible"]]


def test_an_update_that_leaves_exclusive_out_makes_no_new_version(ready):
    """Stored specs of earlier releases have false."""
    job = ready.run(job_spec(1, job={"exclusive": False}))
    job.resume(update=job_spec(2))
    job.wait(60)
    assert job.trial(2).version == 1
