"""Gangs that compete for slots and ports."""

from tests.harness import job_spec, running
from tests.support.rules import most_at_once


def test_two_gangs_of_two_take_turns_on_two_slots_and_one_of_three_is_shown_as_unplaceable(fleet):
    fleet.worker("only", slots=2)
    large = fleet.client.submit(job_spec(1, job={"function": "ranks:run", "replicas": 3}))
    job = fleet.run(job_spec(2, 2, job={"function": "ranks:run", "replicas": 2}))
    assert (job.summary().counts["search"]["succeeded"], most_at_once(job.trials())) == (2, 1)
    assert large.trial(1).reason.endswith(
        "needs 3 slots at once, each with tool custom, and the workers can hold only 2"
    )


def test_two_gangs_on_one_host_and_their_immediate_retries_each_bind_their_ports(ready):
    job = ready.client.submit(
        job_spec(2, 2, job={"function": "ranks:run", "replicas": 2, "args": ready.held()})
    )
    for trial in (1, 2):
        running(job, trial)
    job.cancel()
    job.resume()
    ready.open("search", 0, 1)
    job.wait(60)
    assert [(trial.state, trial.attempts) for trial in job.trials()] == [("succeeded", 2)] * 2
