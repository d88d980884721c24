"""Which trials stop at a rung."""

import math

import pytest

from nasq.policies.pruning import Pruner, RungPeers, RungScore, reason_to_prune, rung_of
from nasq.spec.stage_settings import EarlyStopping
from tests.harness import job_spec
from tests.support.reports import reader, rung_report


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
