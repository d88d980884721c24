"""Jobs share a fleet."""

import pytest

from nasq.coordinator.reconciler import Reconciler
from nasq.model.lease import Lease
from nasq.model.progress import Progress
from nasq.scheduling.scheduler import preempt
from tests.harness import job_spec, running, until
from tests.support.stepper import WORKER, claim, finish, member, park, place


def slots_held(job):
    return job.summary().counts["search"]["running"]


@pytest.mark.parametrize("gpus", [0, 1])
def test_a_job_gets_its_half_of_the_slots_behind_a_deep_queue_of_long_trials(fleet, gpus):
    """With GPUs, the spare slots empty the queue into the line of parked trials."""
    fleet.coordinator("--no-reconciler")
    fleet.worker("only", *(["--gpus=0,1,2,3"] if gpus else []), slots=5 if gpus else 4)
    long = fleet.client.submit(job_spec(30, 30, job={"gpus": gpus}, args=fleet.held()))
    until(lambda: slots_held(long) == 4)
    short = fleet.client.submit(job_spec(8, 8, job={"gpus": gpus}))
    until(lambda: not gpus or {trial.gate for trial in short.trials()} == {"parked"})
    fleet.open("search", long.trials(state="running")[0].params["x"])
    assert short.wait(60).state == "succeeded"  # through the one slot, since it holds fewer each time
    assert long.summary().completions == 1
    until(lambda: slots_held(long) == 4)

    held = {"space": {"x": {"type": "int", "low": 100, "high": 199}}, "args": fleet.held()}
    other = fleet.client.submit(job_spec(8, 8, job={"gpus": gpus}, **held))
    until(lambda: not gpus or {trial.gate for trial in other.trials()} == {"parked"})
    for done in range(2, 7):
        fleet.open("search", long.trials(state="running")[0].params["x"])
        until(
            lambda done=done: long.summary().completions == done and slots_held(long) + slots_held(other) == 4
        )
    assert (slots_held(long), slots_held(other)) == (2, 2)
    assert fleet.client.workers()[0].queue_depths[long.trial(1).queue] == 22 + 6


def test_with_one_slot_jobs_take_turns_and_each_keeps_its_order(fleet):
    jobs = [fleet.client.submit(job_spec(4, 4)) for _ in range(3)]
    fleet.worker("only")
    for job in jobs:
        job.wait(60)
    starts = sorted((trial.started_at, jobs.index(job), trial.id) for job in jobs for trial in job.trials())
    assert [trial for _, _, trial in starts] == [trial for trial in (1, 2, 3, 4) for _ in jobs]
    assert not fleet.redis.keys("nasq.custom.cpu*")


def test_a_trial_gives_way_only_to_one_that_its_worker_can_run(fleet):
    fleet.client.submit(job_spec(2, job={"tool": "tensorflow"}))
    fleet.worker("only")
    assert fleet.run(job_spec(3)).state == "succeeded"


def test_a_train_trial_passes_another_jobs_deep_search_queue(fleet):
    fleet.coordinator("--no-reconciler")
    fleet.worker("search", tools="tensorflow")
    fleet.worker("both")
    deep = fleet.client.submit(job_spec(50, 50, args=fleet.held()))
    running(deep, 1)
    job = fleet.client.submit(job_spec(1, job={"tool": "tensorflow"}, train=(1, 1)))
    until(lambda: [trial.gate for trial in job.trials("train")] == ["parked"])
    fleet.open("search", 0)
    assert job.wait(60).state == "succeeded"
    assert deep.summary().completions == 1


def gates(job):
    return [trial.gate for trial in job.trials(state="queued")]


def test_a_job_uses_its_shared_queue_only_while_it_has_the_fleet_to_itself(fleet):
    first = fleet.client.submit(job_spec(9, 2))
    assert gates(first) == ["sent", "sent"]
    second = fleet.client.submit(job_spec(9, 2))
    assert gates(first) + gates(second) == ["parked"] * 4
    assert not fleet.redis.keys("nasq.custom.cpu*")
    second.pause()
    finish(fleet, claim(fleet, first, 1), 1)
    assert gates(first) == ["parked", "sent"]
    second.resume()
    assert gates(first) + gates(second) == ["parked"] * 4


def test_the_slots_of_a_new_worker_even_out_the_shares_before_any_trial_has_started_there(fleet):
    first = fleet.client.submit(job_spec(60, 60))
    for trial in range(1, 10):
        claim(fleet, first, trial)
    second = fleet.client.submit(job_spec(60, 60))
    fleet.ledger.scheduler.heartbeat(member("new", 41, gpus=0))
    place(fleet)
    assert [gates(job).count("gathering") for job in (first, second)] == [16, 25]


def test_the_trials_of_a_paused_job_are_preempted(fleet):
    fleet.ledger.scheduler.heartbeat(member(slots=1, gpus=0))
    low = fleet.client.submit(job_spec(1))
    lease = claim(fleet, low, 1)
    low.pause()
    fleet.client.submit(job_spec(1, priority=1))
    preempt(fleet.ledger, "")
    assert fleet.ledger.worker.renew(lease, Progress(), 60).status == "preempted"


def test_of_equal_workers_the_one_that_reads_a_trials_message_runs_it(fleet):
    workers = [member(name, 1) for name in "abc"]
    for worker in workers:
        fleet.ledger.scheduler.heartbeat(worker)
    job = fleet.client.submit(job_spec(1, job={"gpus": 1}))
    assert isinstance(fleet.connection.outboxes.claim(job.id, 1, 0, workers[1], "token"), Lease)
    assert not fleet.redis.keys("nasq.worker-*")


def test_the_trials_that_an_older_release_has_sent_are_parked_while_jobs_compete(fleet):
    """Workers read their own queues first, so the other job's parked trials would get every slot."""
    first = fleet.client.submit(job_spec(9, 2))
    fleet.redis.srem("nasq:active", first.id)  # so that the next job does not park its trials
    fleet.client.submit(job_spec(9, 2))
    fleet.redis.sadd("nasq:active", first.id)
    assert gates(first) == ["sent", "sent"]
    reconciler = Reconciler(fleet.ledger, fleet.connection.outboxes, "", 1, lambda job: True)

    def are_parked():
        reconciler.reconcile()
        return gates(first) == ["parked", "parked"]

    until(are_parked)


def test_new_gpu_trials_do_not_pass_those_that_wait_in_the_shared_queue(fleet):
    """A worker with no spare slot would never read that queue while each new trial was parked."""
    job = fleet.client.submit(job_spec(9, 3, job={"gpus": 1}))
    lease = claim(fleet, job, 1, WORKER.gpus[:1])
    park(fleet, job, 2)
    finish(fleet, lease, 1)
    assert gates(job) == ["parked", "sent", "sent"]
    park(fleet, job, 3)
    park(fleet, job, 4)
    finish(fleet, claim(fleet, job, 2, WORKER.gpus[:1]), 1)
    assert gates(job) == ["parked"] * 3
