"""Priorities, labels and exclusive trials, on real workers."""

from tests.harness import causes, job_spec, resumable, running, states, until


def test_an_urgent_job_preempts_just_enough_and_the_others_go_on_from_their_checkpoints(fleet):
    grace = 2
    fleet.coordinator("--no-reconciler")
    fleet.worker("box", slots=3, env={"NASQ_GRACE_SECONDS": str(grace)})
    block = resumable(fleet, ignores_sigterm=True) | {"max_attempts": 1}
    long = fleet.client.submit(job_spec(5, 1, job=block))
    for parallel in (1, 2, 3):  # so that the trials' ages differ
        long.update(parallel=parallel)
        running(long, parallel, "starts")
    long.update(parallel=5)

    urgent = fleet.client.submit(job_spec(2, 2, train=None, priority=5, args=fleet.held(), size=2))
    started = [running(urgent, trial).started_at for trial in (1, 2)]
    assert (max(started) - urgent.summary().created_at).total_seconds() < grace + 5
    assert states(long)[:3] == ["running", "queued", "queued"]
    assert f"preempted for job {urgent.id}, which has priority 5" in long.trial(3).reason

    assert "on box" in fleet.nasq("show", long.id).out()
    urgent.cancel()
    for trial in (2, 3):
        running(long, trial, "starts", 2)
    fleet.open("search", *range(5))
    assert long.wait(60).counts["search"]["succeeded"] == 5
    assert [causes(fleet, long, trial) for trial in (1, 3)] == [["succeeded"], ["preempted", "succeeded"]]
    fleet.assert_nothing_is_held()


def test_a_gang_that_is_raised_in_priority_preempts_search_trials_before_train_trials(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.worker("box", slots=3)
    other = fleet.client.submit(job_spec(3, 3, args=fleet.held(1, 2), train=(1, 1, {"args": fleet.held()})))
    until(lambda: len([each for each in other.trials(state="running") if each.metrics.get("waiting")]) == 3)
    gang = fleet.client.submit(job_spec(1, job={"replicas": 2}))
    assert gang.trial(1).reason == "waits for 2 slots to be free at once"
    fleet.nasq("update", gang.id, "--priority", 1)
    assert gang.wait(60).state == "succeeded"
    assert [causes(fleet, other, trial)[0] for trial in (2, 3, 4)] == ["preempted", "preempted", None]


def test_labels_route_trials_and_a_reserved_worker_takes_no_others(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.worker("jetson", "--label=Jetson", "--label=edge", "--reserved")
    plain = fleet.client.submit(job_spec(2))
    assert plain.trial(1).reason.endswith(
        "worker jetson is reserved for trials with the label edge or jetson"
    )
    both = fleet.client.submit(job_spec(2, job={"labels": ["imagenet", "edge"]}))
    assert "label edge and label imagenet, and no live worker has that" in both.trial(1).reason
    fleet.worker("data", "--label=imagenet")
    job = fleet.run(job_spec(4, job={"labels": "imagenet"}, train=(2, 1, {"labels": ["jetson"]})))
    assert {(trial.stage, trial.worker) for trial in job.trials()} == {
        ("search", "data"),
        ("train", "jetson"),
    }
    assert {each.closed_by for each in job.rounds() if each.promoted} == {"chord"}
    assert plain.wait(60).best.worker == "data"
    assert states(both) == ["queued"] * 2
    assert "edge, jetson (reserved)" in fleet.nasq("workers").out()


def test_an_exclusive_trial_has_all_workers_of_its_machine_to_itself_and_is_not_starved(fleet):
    for name in ("one", "two"):
        fleet.worker(name, slots=2)
    first = fleet.client.submit(job_spec(1, args=fleet.held()))
    running(first, 1)
    args = {"gates": str(gates := fleet.gates / "exclusive"), "held": "all"}
    alone = fleet.client.submit(job_spec(1, job={"exclusive": True}, args=args))
    assert alone.trial(1).reason == "waits for a machine to itself"
    later = fleet.client.submit(job_spec(2))
    until(lambda: [trial.gate for trial in later.trials()] == ["parked"] * 2)
    assert f"what is free is kept for trial 1 of job {alone.id}" in later.trial(1).reason
    fleet.open("search", 0)
    running(alone, 1)
    assert "an exclusive trial has the machine of worker" in later.trial(1).reason
    gates.mkdir()
    (gates / "search-0").touch()
    later.wait(60)
    assert min(trial.started_at for trial in later.trials()) >= alone.trial(1).ended_at


def test_a_trial_may_use_any_accelerator_of_its_list(fleet):
    for index, model in enumerate(("t4", "a100", "h100")):
        fleet.worker(model, f"--gpus={index}", f"--accelerator={model}")
    job = fleet.client.submit(
        job_spec(3, 3, job={"gpus": 1, "accelerator": ["H100", "a100"]}, args=fleet.held())
    )
    until(lambda: sorted(trial.gate or "" for trial in job.trials()) == ["", "", "parked"])
    fleet.open("search", 0, 1, 2)
    job.wait(60)
    assert {trial.accelerator for trial in job.trials()} == {"a100", "h100"}
