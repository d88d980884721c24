"""The rules on whose fault a failure is, and on stalls."""

import json

import pytest

from nasq.model.fleet import PendingTrial
from nasq.model.members import Preparation
from nasq.policies.blame import Blame, Evidence, WorkerTally, assign_blame, fair_failures
from nasq.policies.retry import decide
from nasq.policies.stalls import has_stalled
from nasq.scheduling.eligibility import alternatives, eligible
from nasq.spec.resources import ResourceRequest, data_asset
from nasq.spec.stages import Priority
from tests.support.stepper import member


def tally(worker, failures=0, **more):
    return WorkerTally(worker, "search", failures, **more)


def evidence(failed_on="", alternatives="", tallies=(), **changes):
    """What is known when a trial has failed on worker a, after 10 seconds."""
    usual = {"running": {}, "with_free_slots": list("bcd"), "succeeded": 1, "failed": 0, "deferred": 0}
    by_name = {each.worker: each for each in tallies}
    workers = {"failed_on": list(failed_on), "alternatives": list(alternatives), "tallies": by_name}
    return Evidence(reason="KeyError: 1", seconds=10, **workers, **usual | changes)


ALL_FAIL = {"succeeded": 0, "failed": 2}


@pytest.mark.parametrize(
    ("known", "retry"),
    [
        (evidence(), None),
        (evidence("", "b", [tally("a")]), "free"),
        (evidence("a", "b", [tally("b")]), None),
        (evidence("b", "c", [tally("a")]), None),
        (evidence("b", "c", running={"a": 30}), None),
        (evidence("b", "c", [tally("a", 1)]), "free"),
        (evidence("b", "c", [tally("a"), tally("b", 1, reason="KeyError: 2")]), None),
        (evidence("b", "c", [tally("a"), tally("b", 1, reason="KeyError: 2", blamed_for=0)]), "free"),
        (evidence("b", "c", [tally("a"), tally("b", 1, reason="stalled: no output")]), "free"),
        (evidence("bc", "d", [tally("a"), *(tally(w, 1, reason="OSError") for w in "bc")]), None),
        (evidence("b", "c"), "free"),
        (evidence("b", "c", [tally("a", 1), tally("c", 1)]), None),
        (evidence("b", "c", [tally("a", 1), tally("c", 1)], running={"c": 30}), "free"),
        (evidence("b", "c", [tally("b", 1, reason="the disk is full"), tally("c", 1)]), "free"),
        (evidence("bc", "d", [tally("a", 1)]), "free"),
        (evidence("bcefghijk", "d", [tally("d")]), None),
        (evidence("", "b", [tally("b", 1, reason="KeyError: 2")], **ALL_FAIL), None),
        (evidence("", "b", [tally("b", 1, reason="KeyError: 2")], **ALL_FAIL, running={"b": 30}), "free"),
        (evidence("", "b", [tally("b", 1, reason="KeyError: other")], **ALL_FAIL), "free"),
        (evidence("", "b", [tally("b", 1, reason="KeyError: 2")], succeeded=0, failed=1), "free"),
        (evidence("bc", "d", [tally("a", 1, blamed_for=0)]), "free"),
        (evidence("", "", [tally("a", 1, blamed_for=0)]), "charged"),
    ],
)
def test_whether_an_error_on_worker_a_is_tried_again(known, retry):
    assert assign_blame("trial_error", "a", known) == Blame("a", "if_it_succeeds", retry)


@pytest.mark.parametrize("cause", ["timeout", "stalled"])
def test_slowness_is_held_against_a_worker_only_when_it_repeats(cause):
    assert assign_blame(cause, "a", evidence("", "b", [tally("a", 1)])) == Blame("a", "no")
    assert assign_blame(cause, "a", evidence("", "b", [tally("a", 2)])).retry == "free"


def test_a_worker_that_finds_itself_broken_never_uses_up_a_trials_attempts():
    blame = assign_blame("worker_broken", "a", evidence())
    decision = decide("worker_broken", "why", charged=0, max_attempts=1, retry=blame.retry)
    assert (blame.at_fault, decision.state, decision.charged) == ("known", "queued", False)


@pytest.mark.parametrize(("blamed_for", "barred_for"), [(0, 60), (100, 100), (10_000, 600)])
def test_a_bar_grows_from_2_leases_to_20(blamed_for, barred_for):
    def is_barred(ago):
        return tally("a", 1, blamed_for=blamed_for, failed_ago=ago).is_barred(30)

    assert [is_barred(ago) for ago in (0, barred_for - 1, barred_for, -3600)] == [True, True, False, False]


def test_a_trial_is_deferred_only_while_other_work_fills_the_alternatives():
    def defers(**changes):
        return assign_blame("trial_error", "a", evidence("", "b", **{"with_free_slots": []} | changes)).defer

    assert [defers(), defers(deferred=7), defers(succeeded=0, deferred=1)] == [True] * 3
    assert not any([defers(running={"b": 1}), defers(with_free_slots=["b"]), defers(deferred=8)])


def test_a_full_disk_is_no_evidence_against_a_trial():
    attempts = [(["a"], "trial_error"), (["b"], "worker_unfit"), (["c"], "worker_unfit"), (["c"], "timeout")]
    assert fair_failures(["a", "b", "c"], attempts) == ["a", "c"]


def test_a_worker_that_is_still_fetching_is_an_alternative_and_one_that_cannot_is_not():
    request, asset = ResourceRequest(sent_data=["digest"]), data_asset("digest").name
    fetching, failed = (
        member(name).model_copy(update={"preparing": {asset: Preparation(kind="data", failure=failure)}})
        for name, failure in (("fetching", None), ("failed", "no room"))
    )
    assert alternatives(request, [fetching, failed], avoided=[]) == [fetching]


def test_which_workers_a_trial_that_has_failed_may_go_to():
    workers = [member(name, slots=1) for name in "abc"]

    def names(replicas, failed_on, *tallies, ago=0, priority=Priority.HIGH):
        facts = {"failed_on": json.dumps(list(failed_on)), "failed_ago": ago, "tallies": tallies}
        turn = PendingTrial(
            job="", fleet="", trial=1, priority=priority, request="{}", kind="search", **facts
        )
        return "".join(worker.name for worker in eligible(ResourceRequest(replicas=replicas), workers, turn))

    assert (names(2, "a"), names(3, "a")) == ("bc", "abc")
    assert names(1, "ab", tally("c", 1, blamed_for=0)) == "a"
    on_probation = tally("c", 1, blamed_for=0, failed_ago=10**6)
    assert (names(1, "", on_probation), names(1, "a", on_probation)) == ("abc", "b")
    assert names(1, "", on_probation, priority=Priority.NORMAL) == "cab"
    since = (tally("a", cleared_ago=5), tally("b", 1))
    assert (names(1, "a", *since, ago=10), names(1, "a", *since, ago=200)) == ("c", "abc")
    assert names(1, "a", tally("a", 1, cleared_ago=300), ago=200) == "bc"


@pytest.mark.parametrize(("peers", "after"), [(None, 3600), (1, 300), (200, 1000)])
def test_when_a_silence_is_a_stall(peers, after):
    assert [has_stalled(silence, peers, 30) for silence in (after, after + 1)] == [False, True]
