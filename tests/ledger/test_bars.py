"""What the ledger records of the failures that are a worker's fault."""

import json

from nasq.model.progress import Outcome
from nasq.policies.blame import Blame
from tests.harness import job_spec
from tests.support.stepper import claim, finish


def failure(blame):
    return Outcome(cause="trial_error", reason="no data", blame=blame)


def test_an_old_failure_that_is_excused_later_does_not_lengthen_a_bar(fleet):
    job = fleet.client.submit(job_spec(2))
    for trial in (1, 2):
        finish(fleet, claim(fleet, job, trial), failure(Blame("broken", "if_it_succeeds", "free")))
    tallies = []
    for trial in (1, 2):
        finish(fleet, claim(fleet, job, trial), 1.0)
        tallies.append(json.loads(fleet.redis.hget(f"nasq:job:{job.id}:histories", "search broken")))
    assert tallies[1] == tallies[0] | {"excused": 2}


def test_a_failure_that_is_known_to_be_the_workers_is_no_evidence_against_the_trial(fleet):
    job = fleet.client.submit(job_spec(1))
    for blame in (Blame("broken", "known", "free"), Blame("suspect", "if_it_succeeds", "free")):
        finish(fleet, claim(fleet, job, 1), failure(blame))
    assert fleet.ledger.read.failure_evidence(job.id, 1).failed_on == ["suspect"]
