"""Trainers that wait for their latency must leave room for a measure trial."""

import pytest

import nasq
from nasq.worker.attempt.outcome.outcomes import timed_beside_others
from tests.harness import command, job_spec
from tests.support import stepper


def waiting(parallel, *, search=None, **measure):
    block = command("python", "train.py", protocol="vertex", **(search or {}))
    measure = {"function": "scripted:run", "exclusive": False} | measure
    return job_spec(8, parallel, job=block, measure={"input": "saved_model", "job": measure})


def join(fleet, name, slots, gpus=0, **fields):
    fleet.ledger.scheduler.heartbeat(stepper.member(name, slots, gpus).model_copy(update=fields))


def test_submit_and_update_refuse_trainers_that_could_fill_every_slot(fleet):
    join(fleet, "a", 2)
    join(fleet, "b", 1)
    with pytest.raises(nasq.InputError, match="could fill every slot"):
        fleet.client.submit(waiting(3))
    job = fleet.client.submit(waiting(2))
    with pytest.raises(nasq.InputError, match="could fill every slot"):
        job.update(parallel=3)
    with pytest.raises(nasq.InputError, match="with those of other jobs"):
        fleet.client.submit(waiting(1))
    join(fleet, "device", 1, labels=["device"], reserved=True)
    job.cancel()
    fleet.client.submit(waiting(8, labels=["device"]))


def test_trainers_may_not_hold_every_gpu_or_the_machine_that_a_measure_trial_needs(fleet):
    join(fleet, "a", 8, gpus=2)
    for spec in (waiting(2, search={"gpus": 1}, gpus=1), waiting(1, exclusive=True)):
        with pytest.raises(nasq.InputError, match="none would be measured"):
            fleet.client.submit(spec)
    fleet.client.submit(waiting(8, search={"gpus": 1}))


def test_a_job_says_so_if_its_workers_come_later_and_are_too_few(fleet):
    job = fleet.client.submit(waiting(2))
    join(fleet, "a", 2)
    assert "could fill every slot" in job.reason


def test_a_timing_that_was_taken_alone_does_not_make_the_next_trainers_wait_for_an_empty_machine(fleet):
    """Only the worker that takes a timing knows whether a machine without trainers is still there."""
    job = fleet.client.submit(waiting(2, exclusive=None))
    stepper.coordinate(fleet, job)
    first, second = stepper.claim(fleet, job, 1), stepper.claim(fleet, job, 2)
    measuring = stepper.claim(fleet, job, fleet.ledger.worker.request_measurement(first, "one")[0].id)
    stepper.finish(fleet, measuring, timed_beside_others("latency_ms", measuring))
    later = fleet.ledger.worker.request_measurement(second, "two")[0]
    assert job.trial(measuring.trial).resources.exclusive
    assert later.resources is None
