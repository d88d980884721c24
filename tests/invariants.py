"""What must hold in the ledger between any two commands."""

import json
from collections import Counter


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
    by_id = {trial.id: trial for trial in trials}
    assert not any(by_id[trial.search_trial].discarded for trial in trials if trial.search_trial)
    _assert_bookings_match_leases(fleet, workers)
    return summary


def _assert_bookings_match_leases(fleet, workers):
    redis, slots, milli_gpu = fleet.redis, Counter(), Counter()
    for leases in redis.keys("nasq:job:*:leases"):
        for trial in redis.zrange(leases, 0, -1):
            key = leases.removesuffix(b"leases") + b"trial:" + trial
            ranks = range(len(json.loads(redis.hget(key, "gang") or "[]")))
            for booking in [key + b":allocation:%d" % rank for rank in ranks] or [key]:
                holder, gpus, share = redis.hmget(booking, "holder", "gpus", "milli_gpu")
                slots[holder.decode()] += 1
                milli_gpu.update({gpu: int(share) for gpu in json.loads(gpus)})
    booked = fleet.ledger.read.fleet()
    assert (booked.busy, booked.loads) == (slots, milli_gpu)
    assert max(milli_gpu.values(), default=0) <= 1000
    assert set(slots) <= {worker.id for worker in workers}
