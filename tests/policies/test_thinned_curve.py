"""The curve that a worker gives to the stopping policy."""

import math

from hypothesis import given
from hypothesis import strategies as st

from nasq.policies.result import Result
from nasq.policies.stopping.rungs import steps_to_keep
from nasq.policies.thinned_curve import ThinnedCurve
from tests.support.reports import reader

VALUES = st.integers(0, 9).map(float) | st.sampled_from([math.nan, math.inf])
REPORTS = st.lists(st.tuples(st.sampled_from([0, 0.5, 1, 1, 7]), VALUES, st.booleans()), max_size=60)
"""Each report's distance from the step before, its value, and whether the worker looks after it."""


@given(REPORTS, st.sampled_from(["last", "best"]), st.sampled_from(["minimize", "maximize"]), st.booleans())
def test_it_has_the_result_at_each_kept_step_however_often_it_is_updated(given, use, goal, is_settled):
    reports, curve, step = reader(use=use, goal=goal).reports, ThinnedCurve(), 0
    for distance, value, looks in given:
        step += distance
        reports.add("score", value, step)
        if looks:
            curve.update(reports, is_settled=is_settled)
    curve.update(reports, is_settled=is_settled)
    settled = [each for each in sorted(reports.curve("score")) if is_settled or each != step]
    expected = tuple((each, reports.result_at(each).metrics["score"]) for each in steps_to_keep(settled))
    assert repr([(float(each), value) for each, value in curve.points]) == repr(
        [(float(each), value) for each, value in expected]
    )


def test_a_restart_goes_on_from_the_earlier_steps_that_it_does_not_repeat():
    reports, curve = reader(use="best").reports, ThinnedCurve()
    reports.recall({(1, "score"): 5, (2, "score"): 9, (3, "score"): 7}, Result())
    curve.update(reports, is_settled=True)
    assert curve.step is None
    reports.add("score", 4, 2)
    curve.update(reports, is_settled=True)
    assert curve.points == ((1, 5), (2, 5))


def test_a_second_training_replaces_the_curve():
    reports, curve = reader().reports, ThinnedCurve()
    for step, value in [(1, 1), (2, 2), (3, 3), (1, 4)]:
        reports.add("score", value, step)
        curve.update(reports, is_settled=True)
    assert curve.points == ((1, 4),)
    reports.begin_training()
    for step in (1, 2):
        reports.add("score", 4, step)
    curve.update(reports, is_settled=True)
    assert curve.points == ((1, 4), (2, 4))
