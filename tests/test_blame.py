"""The rules on whose fault a failure is, and on stalls."""

import pytest

from nasq.policies.blame import Blame, Evidence, WorkerHistory, assign_blame
from nasq.policies.retry import decide
from nasq.policies.stalls import has_stalled
from nasq.scheduling.eligibility import eligible
from nasq.spec.resources import ResourceRequest
from tests.stepper import member


def history(worker, failures=0, **more):
    return WorkerHistory(worker, "search", failures, **more)


def evidence(failed_on="", alternatives="", histories=(), succeeded=1, failed=0):
    by_name = {each.worker: each for each in histories}
    return Evidence("KeyError: 1", list(failed_on), list(alternatives), by_name, succeeded, failed)


@pytest.mark.parametrize(
    ("known", "retry"),
    [
        (evidence(), None),
        (evidence("", "b", [history("a")]), "free"),
        (evidence("b", "c", [history("a")]), None),
        (evidence("b", "c", [history("a", 1)]), "free"),
        (evidence("b", "c"), "free"),
        (evidence("b", "c", [history("a", 1), history("c", 1)]), None),
        (evidence("bc", "d", [history("a", 1)]), None),
        (evidence("", "b", [history("b", 1, reason="KeyError: 2")], succeeded=0, failed=2), None),
        (evidence("", "b", [history("b", 1, reason="OSError: 1")], succeeded=0, failed=2), "free"),
        (evidence("", "b", [history("b", 1, reason="KeyError: 2")], succeeded=0, failed=1), "free"),
        (evidence("bc", "d", [history("a", 1, blamed_for=0)]), "free"),
        (evidence("", "", [history("a", 1, blamed_for=0)]), "charged"),
    ],
)
def test_whether_an_error_on_worker_a_is_tried_again(known, retry):
    assert assign_blame("trial_error", "a", known) == Blame("a", "if_it_succeeds", retry)


@pytest.mark.parametrize("cause", ["timeout", "stalled"])
def test_slowness_is_held_against_a_worker_only_when_it_repeats(cause):
    assert assign_blame(cause, "a", evidence("", "b", [history("a", 1)])) == Blame("a", "no")
    assert assign_blame(cause, "a", evidence("", "b", [history("a", 2)])).retry == "free"


def test_a_worker_that_finds_itself_broken_never_uses_up_a_trials_attempts():
    blame = assign_blame("worker_broken", "a", evidence())
    decision = decide("worker_broken", "why", charged=0, max_attempts=1, retry=blame.retry)
    assert (blame.at_fault, decision.state, decision.charged) == ("known", "queued", False)


@pytest.mark.parametrize(("blamed_for", "barred_for"), [(0, 60), (100, 100), (10_000, 600)])
def test_a_bar_grows_from_2_leases_to_20(blamed_for, barred_for):
    def is_barred(ago):
        return history("a", 1, blamed_for=blamed_for, failed_ago=ago).is_barred(30)

    assert [is_barred(ago) for ago in (0, barred_for - 1, barred_for, -3600)] == [True, True, False, False]


def test_a_trial_goes_back_to_a_worker_that_it_failed_on_only_if_no_others_can_hold_it():
    workers = [member(name, slots=1) for name in "abc"]

    def names(replicas, failed_on, *blamed):
        return "".join(
            w.name for w in eligible(ResourceRequest(replicas=replicas), workers, failed_on, blamed)
        )

    assert (names(2, ["a"]), names(3, ["a"])) == ("bc", "abc")
    assert names(1, ["a", "b"], history("c", 1, blamed_for=0)) == "ab"
    on_probation = history("c", 1, blamed_for=0, failed_ago=10**6)
    assert (names(1, [], on_probation), names(1, ["a"], on_probation)) == ("abc", "b")


@pytest.mark.parametrize(("peers", "after"), [(None, 3600), (1, 300), (200, 1000)])
def test_when_a_silence_is_a_stall(peers, after):
    assert [has_stalled(silence, peers, 30) for silence in (after, after + 1)] == [False, True]
