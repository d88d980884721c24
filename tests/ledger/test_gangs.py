"""Gangs in the ledger, driven directly through orders of events that workers seldom produce."""

import itertools
import secrets
import time
from random import Random

import pytest

from nasq.model.lease import Gathering, Lease
from nasq.model.members import WHOLE_GPU
from nasq.model.progress import Outcome, Progress
from nasq.policies.result import Result
from tests.harness import job_spec, unended
from tests.support.invariants import assert_consistent
from tests.support.rules import assert_follows_the_rules
from tests.support.stepper import BROKEN, LOST, STOPPED, coordinate, member, park, place, promote


def gathered(fleet, job, worker, ranks):
    place(fleet)
    for _ in range(2):
        answers = [fleet.ledger.worker.claim(job.id, 1, n, worker, f"t{n}")[0] for n in range(ranks)]
    return answers


def test_the_outcome_of_a_gang_does_not_depend_on_the_order_of_its_reports(fleet):
    worker, now = member("w", 3), time.monotonic()
    fleet.ledger.scheduler.heartbeat(worker)
    early, late = (
        Outcome(cause="trial_error", reason=why, at=now - ago) for why, ago in (("early", 9), ("late", 5))
    )
    won, rejected = Outcome(cause="succeeded", score=-1), Outcome(cause="infeasible", reason="no")
    cases = [
        ((won, Outcome(cause="succeeded"), Outcome(cause="cancelled")), "succeeded"),
        ((won, late, early), "early"),
        ((early, rejected, Outcome(cause="cancelled")), "no"),
        ((early, rejected, STOPPED), "queued"),
        ((early, STOPPED, LOST), "no attempts left (max_attempts is 1): worker w was lost"),
    ]
    for outcomes, expected in cases:
        for order in itertools.permutations(range(3)):
            job = fleet.client.submit(job_spec(1, job={"replicas": 3, "max_attempts": 1}))
            leases = gathered(fleet, job, worker, 3)
            for rank in (order[0], *order):  # the first is sent twice, as after a lost reply
                assert job.trial(1).state == "running"
                fleet.ledger.worker.finish(leases[rank], Progress(), outcomes[rank], "none")
            trial = job.trial(1)
            assert (trial.reason if trial.state in ("failed", "infeasible") else trial.state) == expected
            job.cancel()


def test_a_round_that_fires_again_while_its_gang_gathers_takes_the_allocations_back(fleet):
    ledger, worker = fleet.ledger, member("w", 9)
    ledger.scheduler.heartbeat(worker)
    job = fleet.client.submit(job_spec(3, 3, failures=1, train=(2, 2, {"replicas": 2})))

    def claim(trial, rank=0):
        return ledger.worker.claim(job.id, trial, rank, worker, f"{trial}-{rank}")[0]

    for trial in (1, 2):
        ledger.worker.finish(claim(trial), Progress(value=1), Outcome(cause="succeeded", score=-1), "none")
    promote(fleet, job)
    place(fleet)
    spared = [claim(4, rank) for rank in (0, 1, 0)][1:]
    ledger.worker.finish(claim(3), Progress(), BROKEN, "none")
    for lease in spared:
        ledger.worker.finish(lease, Progress(), STOPPED, "none")
    place(fleet)
    assert isinstance(claim(4), Gathering)
    job.resume()
    promote(fleet, job)
    assert (job.trial(4).state, ledger.read.fleet().busy) == ("queued", {})
    assert not isinstance(claim(4), Lease)


@pytest.mark.parametrize("replicas", [1, 2])
def test_a_train_trial_whose_message_is_unread_goes_before_parked_search_trials(fleet, replicas):
    ledger, worker = fleet.ledger, member("w", 2)
    ledger.scheduler.heartbeat(worker)
    job = fleet.client.submit(job_spec(9, 5, train=(1, 1, {"replicas": replicas})))
    first, _ = (ledger.worker.claim(job.id, trial, 0, worker, "t")[0] for trial in (1, 2))
    for trial in (3, 4, 5):
        park(fleet, job, trial)
    ledger.worker.finish(first, Progress(value=1), Outcome(cause="succeeded", score=-1), "none")
    promote(fleet, job)
    place(fleet)
    assert [job.trial(trial).gate for trial in (3, 4, 5)] == ["parked"] * 3


@pytest.mark.parametrize("seed", range(3))
def test_any_order_of_events_keeps_the_rules_and_overbooks_nothing(fleet, seed):
    rng, ledger = Random(seed), fleet.ledger
    workers = [member("a", 2), member("b", 1), member("c", 2)]
    search, train = ({"replicas": replicas, "gpus": 1, "max_attempts": 2} for replicas in (2, 3))
    job = fleet.client.submit(job_spec(8, 3, job=search, failures=99, train=(4, 2, train)))
    claims, leases = [], []
    weights = {
        "place": 4,
        "claim": 40,
        "finish": 12,
        "expire": 0.5,
        "leave": 0.5,
        "coordinate": 4,
        "cancel": 0.2,
    }
    for _ in range(20_000):
        trial = rng.choice(unended(job)[:6] or [1])
        action = rng.choices(list(weights), list(weights.values()))[0]
        if action == "place":
            for worker in workers:
                ledger.scheduler.heartbeat(worker)
            place(fleet)
        elif action == "claim":
            fresh = (job.id, trial, rng.randrange(3), rng.choice(workers), secrets.token_hex(4))
            claim = claims.pop(0) if claims and rng.random() < 0.3 else fresh
            answer = ledger.worker.claim(*claim)[0]
            claims += [claim] if isinstance(answer, Gathering) else []
            leases += [answer] if isinstance(answer, Lease) else []
        elif action == "finish" and leases:
            lease = leases.pop(rng.randrange(len(leases)))
            value = float(rng.randrange(5))
            won = Outcome(cause="succeeded", score=None if lease.rank else -value)
            outcome = rng.choices([won, BROKEN, STOPPED], [20, 1, 1])[0]
            ledger.worker.finish(lease, Progress(result=Result(), value=value), outcome, "none")
        elif action == "expire" and leases:
            lease = rng.choice(leases)
            ledger.worker.renew(lease, Progress(), 0)
            ledger.coordinator.expire(job.id, lease.trial)
        elif action == "leave":
            ledger.scheduler.leave(rng.choice(workers))
        elif action == "cancel" and job.state == "running":
            job.cancel()
            job.resume()
        elif action == "coordinate":
            coordinate(fleet, job)
            place(fleet)
            use = ledger.read.fleet()
            assert all(use.busy.get(worker.id, 0) <= worker.slots for worker in workers)
            assert list(use.loads.values()) == [WHOLE_GPU] * sum(use.busy.values())
            if not job.summary().active:
                break
        assert_consistent(fleet, job, workers)
    assert_follows_the_rules(job, 8)
    fleet.assert_nothing_is_held()
