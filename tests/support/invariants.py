"""What must hold in the ledger between any two commands."""

import json
from collections import Counter

from nasq.model.members import WHOLE_GPU


def assert_consistent(fleet, job, workers):
    """Check one job and the whole fleet's bookings, and return the job's summary."""
    summary, trials = fleet.ledger.read.summary(job.id), list(fleet.ledger.read.trials(job.id))
    counted = {(stage, state): n for stage, row in summary.counts.items() for state, n in row.items() if n}
    assert counted == Counter((trial.stage, trial.state) for trial in trials)
    numbers = sorted(trial.completion for trial in trials if trial.completion)
    assert numbers == list(range(1, summary.completions + 1))
    for trial in trials:
        assert trial.leased or trial.state != "running"
        assert (trial.gate is not None) == (trial.state == "queued"), trial
    assert len({trial.round for trial in trials if trial.state == "running" and trial.round}) <= 1
    _assert_suspended_trials_hold_only_files(fleet, summary, trials)
    by_id = {trial.id: trial for trial in trials}
    if not any(trial.stage == "train" and trial.state in ("failed", "infeasible") for trial in trials):
        assert not any(by_id[trial.search_trial].discarded for trial in trials if trial.round)
    _assert_bookings_match_leases(fleet, workers)
    return summary


def _assert_suspended_trials_hold_only_files(fleet, summary, trials):
    suspended = [trial for trial in trials if trial.suspended]
    assert summary.suspended == len(suspended)
    if not suspended:
        return
    assert summary.state in ("running", "paused")
    assert not any(trial.discarded or trial.completion or not trial.reason for trial in suspended)
    key = f"nasq:job:{summary.id}"
    waiting = fleet.redis.zunion([f"{key}:{name}:search" for name in ("released", "held", "due")])
    assert not {trial.id for trial in suspended} & set(map(int, waiting))


def _assert_bookings_match_leases(fleet, workers):
    redis, slots, shares, machines, marked = fleet.redis, Counter(), Counter(), Counter(), set()
    training = Counter()
    for leases in redis.keys("nasq:job:*:leases"):
        for trial in redis.zrange(leases, 0, -1):
            key = leases.removesuffix(b"leases") + b"trial:" + trial
            ranks = range(len(json.loads(redis.hget(key, "gang") or "[]")))
            for booking in [key + b":allocation:%d" % rank for rank in ranks] or [key]:
                holder, gpus, amounts, machine = redis.hmget(booking, "holder", "gpus", "shares", "machine")
                slots[holder.decode()] += 1
                training.update([holder.decode()] if redis.hget(key, "stage") == b"train" else [])
                shares.update(dict(zip(json.loads(gpus), json.loads(amounts), strict=True)))
                machines.update([machine.decode()] if machine else [])
            gate, preempted = redis.hmget(key, "gate", "preempted")
            name = key.removeprefix(b"nasq:job:").replace(b":trial", b"")
            marked |= {("placed", name)} if gate == b"gathering" else set()
            marked |= {("preempted", name)} if preempted else set()
    booked = fleet.ledger.read.fleet()
    assert (booked.busy, booked.loads, booked.exclusive) == (slots, shares, machines)
    assert booked.busy_training == training
    assert marked == {
        (set_, name) for set_ in ("placed", "preempted") for name in redis.smembers(f"nasq:{set_}")
    }
    assert max(shares.values(), default=0) <= WHOLE_GPU
    assert set(slots) <= {worker.id for worker in workers}
    for machine, replicas in machines.items():
        assert sum(slots[worker.id] for worker in workers if worker.kernel == machine) == replicas
