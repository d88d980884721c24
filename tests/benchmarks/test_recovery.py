"""When the fault benchmark excuses a lost trial that runs again late."""

import pytest

from benchmarks.faults.recovery import recoveries


def lacked_a_slot(held=3, requeued_at=5, overtaken=False):
    """Worker `a` dies at 0, and its trial runs again after 3 leases. Trainings hold some of `b`'s 3 slots."""

    def attempt(worker, at, ended_at):
        return {"workers": [worker], "at": at, "ended_at": ended_at, "cause": "worker_lost"}

    attempts = {f"job:{id}": [attempt("b", -1, 12)] for id in range(held)}
    attempts["job:10"] = [attempt("a", -1, requeued_at), attempt("b", 12, 13)]
    if overtaken:
        attempts["job:11"] = [attempt("a", 6, 7)]
    evidence = {
        "lease": 4,
        "slots": 3,
        "jobs": [{"id": "job", "train_trials": [{"id": id} for id in range(held)]}],
        "faults": [{"kind": "kill_worker", "worker": "a", "start": 0, "killed_at": 0, "end": 8}],
        "journal": [{"what": "start", "trial": "job:10", "attempt": 2, "at": 12}],
        "history": {"attempts": attempts},
    }
    [(delay, alone, lacked)] = recoveries(evidence)
    assert (delay, alone) == (12, True)
    return lacked


@pytest.mark.parametrize("held", [2, 3])
def test_a_trial_may_wait_for_slots_that_are_held_or_kept_for_a_gang(held):
    assert lacked_a_slot(held)


@pytest.mark.parametrize("fault", [{"held": 1}, {"requeued_at": 9}, {"overtaken": True}])
def test_free_slots_a_late_requeue_or_a_new_trial_that_goes_first_are_no_excuse(fault):
    assert not lacked_a_slot(**fault)
