"""The pure rules of promotion, retention, retries, pruning and fair share."""

import math
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasq.model.fleet import PendingTrial
from nasq.policies.promotion import Completion, superseded, top_of
from nasq.policies.pruning import Pruner, RungPeers, RungScore, reason_to_prune, rung_of
from nasq.policies.retention import OpenRound, evicted, is_outranked
from nasq.policies.retry import RULES, Cause, decide
from nasq.scheduling.fair_share import in_turn
from nasq.spec.stage_settings import EarlyStopping
from nasq.spec.stages import Priority
from tests.harness import job_spec
from tests.reports import reader, rung_report
from tests.rules import expected_rounds

scores = st.lists(st.none() | st.integers(-3, 3).map(float), min_size=1, max_size=20)


def completions(scores):
    """Trial ids fall as completions rise, so that a tie broken by id would show."""
    return [
        Completion(100 - number, number, () if score is None else (score,))
        for number, score in enumerate(scores, 1)
    ]


@given(scores, st.integers(1, 5), st.integers(1, 4))
def test_each_round_ranks_only_the_completions_up_to_its_own(scores, every, size):
    done = completions(scores)
    for after, top, _ in expected_rounds(
        [(each.trial, score) for each, score in zip(done, scores, strict=True)], every, size, True
    ):
        assert top_of(reversed(done), size, after) == top


def test_only_a_trial_whose_parent_has_left_the_top_is_superseded():
    assert superseded({7: 1, 8: 2}, top=[3, 2], size=2) == {7: "superseded: search trial 1 left the top 2"}


@given(scores, st.integers(1, 4))
def test_evicting_after_each_completion_keeps_exactly_the_best(scores, keep):
    kept = []
    for latest in completions(scores):
        gone = evicted([*kept, latest], keep)
        assert is_outranked(latest.scores, kept, keep) == (latest.trial in gone)
        kept = [each for each in [*kept, latest] if each.trial not in gone]
    assert {each.trial for each in kept} == set(top_of(completions(scores), keep))


def test_a_trial_keeps_its_files_while_an_undecided_round_may_promote_it():
    done = completions([3.0, 2.0, 1.0])
    assert evicted(done, keep=1) == [98, 99]
    assert evicted(done, keep=1, undecided=[OpenRound(number=1, after=2, size=1)]) == [99]


def test_every_cause_has_a_retry_rule():
    assert set(RULES) == set(get_args(Cause))


@pytest.mark.parametrize(
    ("cause", "charged", "state", "reason"),
    [
        ("trial_error", 0, "failed", "why"),
        ("timeout", 0, "failed", "why"),
        ("infeasible", 0, "infeasible", "why"),
        ("worker_stopped", 2, "queued", "why"),
        ("worker_lost", 1, "queued", "why"),
        ("worker_lost", 2, "failed", "no attempts left (max_attempts is 3): why"),
        ("worker_unfit", 2, "failed", "no attempts left (max_attempts is 3): why"),
    ],
)
def test_what_is_retried_with_three_attempts(cause, charged, state, reason):
    decision = decide(cause, "why", charged, max_attempts=3)
    assert (decision.state, decision.reason) == (state, reason)


def test_rungs_rise_by_the_factor():
    rule = EarlyStopping(first_step=2, factor=3)
    assert [rung_of(step, rule) for step in (1, 2, 5, 6, 17, 18, 2**60)] == [None, 2, 2, 6, 6, 18, None]


@pytest.mark.parametrize(
    ("peers", "is_pruned"),
    [
        (RungPeers(total=1, better=1, furthest_step=9), False),
        (RungPeers(total=2, better=1, furthest_step=9), True),
        (RungPeers(total=3, better=1, furthest_step=9), False),
        (RungPeers(total=2, better=2, furthest_step=3), False),
        (RungPeers(total=2, better=2, furthest_step=9, already_there=True), False),
        (RungPeers(total=3, better=1, unconfirmed=[0.1], furthest_step=9), False),
        (RungPeers(total=3, better=1, unconfirmed=[0.9], furthest_step=9), True),
    ],
)
def test_one_trial_in_three_goes_on_from_a_rung(peers, is_pruned):
    assert bool(reason_to_prune(RungScore(rung=3, step=3, score=0.5), 3, peers, factor=3)) == is_pruned


def test_a_trial_is_judged_once_at_each_rung_and_nan_ranks_last():
    pruner, reports, asked = Pruner(job_spec(), EarlyStopping(first_step=1, factor=2)), reader().reports, []
    for steps in ({1: {"score": 0.5}}, {1: {"score": 0.5}, 2: {"score": math.nan}}, {3: {"score": 0.7}}):
        report = rung_report(pruner, reports, steps)
        pruner.judge(report, lambda reached: asked.append(reached) or RungPeers(total=0, better=0))
    assert asked == [RungScore(1, 1, -0.5), RungScore(2, 2, math.inf)]


turns = st.fixed_dictionaries(
    {
        "priority": st.sampled_from(Priority),
        "has_run": st.booleans(),
        "slots_held": st.integers(0, 2),
        "last_start": st.integers(0, 2),
    }
)


@given(turns, turns)
def test_two_jobs_go_by_priority_then_by_having_run_then_by_their_slots_and_last_starts(one, other):
    first, second = in_turn(
        [
            PendingTrial(job=job, fleet="", trial=1, kind="search", request="{}", **turn)
            for job, turn in (("a", one), ("b", other))
        ]
    )
    keys = [(each.priority, not each.has_run, each.slots_held, each.last_start) for each in (first, second)]
    assert keys[0] <= keys[1]
