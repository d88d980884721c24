"""The pure rules for several objectives: ranking, retention, pruning and choosing within limits."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nasq
from nasq.client.choice import as_constraints, best_within
from nasq.model.records import TrialRecord
from nasq.policies.promotion import Completion, front_of, top_of
from nasq.policies.pruning import Pruner, RungPeers, RungScore, reason_to_prune
from nasq.policies.retention import evicted, is_outranked
from nasq.spec.stage_settings import EarlyStopping
from nasq.spec.update import apply_update
from tests.harness import job_spec
from tests.support.reports import reader, rung_report
from tests.support.rules import best_first, dominates

SIZE = [{"name": "size", "goal": "minimize"}]
MEASURE = {"job": {"command": ["true"]}}
score = st.integers(0, 4).map(float) | st.sampled_from([0.1, 0.2, 0.3, -1e308, 1e308, 5e-324])
points = st.integers(2, 4).flatmap(
    lambda count: st.lists(st.tuples(*[score] * count), min_size=1, max_size=9)
)


def completions(points):
    """Trial ids fall as completions rise, so that a tie broken by id would show."""
    return [Completion(100 - number, number, point) for number, point in enumerate(points, 1)]


@given(points, st.integers(1, 4))
def test_the_top_and_the_front_agree_with_a_model_of_the_rules(points, size):
    done = completions(points)
    assert top_of(reversed(done), size) == best_first({each.trial: each.scores for each in done}, size)
    front = [each for each in done if not any(dominates(other, each.scores) for other in points)]
    assert front_of(done) == [each.trial for each in sorted(front, key=lambda each: each.scores)]


def test_the_best_by_the_metric_comes_first_and_then_the_knee():
    done = completions([(9, 0), (2, 2), (0, 9), (1, 8), (2, 2), (3, 3)])
    assert top_of(done, 6) == [97, 98, 99, 96, 95, 94]


@given(points, st.integers(1, 4))
def test_no_trial_loses_its_files_and_is_later_in_the_top_or_on_the_front(points, keep):
    kept, done = [], completions(points)
    for count, latest in enumerate(done, 1):
        gone = evicted([*kept, latest], keep)
        assert is_outranked(latest.scores, kept, keep) == (latest.trial in gone)
        kept = [each for each in [*kept, latest] if each.trial not in gone]
        assert (top_of(kept, keep), front_of(kept)) == (top_of(done[:count], keep), front_of(done[:count]))


def test_a_trial_can_come_back_into_the_top():
    done = completions([(0, 5), (5, 4), (6, 3), (1, 6), (4, 2)])
    assert (top_of(done, 3, after=4), top_of(done, 3)) == ([99, 98, 97], [99, 95, 96])


@pytest.mark.parametrize(
    ("size", "peers", "is_pruned"),
    [
        (1, [(-9, 9), (-8, 8)], False),  # the least accurate, but the smallest
        (9, [(-9, 9), (-8, 8)], True),
        (math.nan, [(-9, 9), (-8, 8)], False),  # only the metric is known
        (math.inf, [(-9, 9), (-8, 8)], True),
        (9, [(-9, math.nan), (-8, math.nan)], False),
        (9, [(-9, 9)], False),  # too few to compare
    ],
)
def test_early_stopping_compares_all_of_the_objectives(size, peers, is_pruned):
    others = RungPeers(total=len(peers), better=len(peers), furthest_step=9, scores=peers)
    assert bool(reason_to_prune(RungScore(1, 1, -5, (size,)), 1, others, factor=3)) == is_pruned


def test_a_rung_has_each_objective_at_its_step_or_else_its_final_value():
    pruner = Pruner(job_spec(objectives=[*SIZE, {"name": "recall", "goal": "maximize"}]), EarlyStopping())
    reports = reader().reports
    reports.add_final("size", 7)
    report = rung_report(pruner, reports, {1: {"score": 5, "recall": 0.1}, 2: {"recall": 0.2}})
    assert report.rungs == [RungScore(1, 1, -5, (7, -0.1))]


def trial(id, stage, score, size, **more):
    metrics = {"score": score, "size": size}
    return TrialRecord(id=id, stage=stage, state="succeeded", params={}, metrics=metrics, queue="", **more)


def chosen(trials, low=None, high=None):
    return best_within("ab", job_spec(objectives=SIZE), trials, as_constraints(low, high))


def test_the_best_within_limits_is_a_trained_one_and_else_the_nearest_is_named():
    search = [
        trial(1, "search", 9, 9),
        trial(2, "search", 5, 5),
        trial(3, "search", 5, 4),
        trial(4, "search", 1, 1),
    ]
    trained = [trial(5, "train", 10, 9, search_trial=1), trial(6, "train", 6, 5, search_trial=2)]
    assert chosen([trial(7, "measure", 99, 0)], high={"size": 5}) is None
    assert chosen(search, high={"size": 5}).id == 3
    assert chosen(search + trained, high={"size": 5}).id == 6
    assert chosen(search + trained, low={"size": 5.5}, high={"score": math.inf}).id == 5
    with pytest.raises(nasq.NasqError) as error:
        chosen(search + trained, high={"size": 2})
    assert str(error.value) == (
        "no train trial of job ab meets the limits; the nearest is trial 6: size is 5, above the limit of 2. "
        "Search trial 4 meets them; to train it: nasq promote ab 4"
    )


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"sise": 1}, "no search trial has reported 'sise'; did you mean 'size'?"),
        ({"size": "5 ms"}, "max: the limit of 'size' must be a number, not '5 ms'"),
        ({"size": math.nan}, "must be a number"),
        (5, "max: expected a dict such as"),
    ],
)
def test_a_bad_limit_is_explained(limits, message):
    with pytest.raises(nasq.InputError) as error:
        chosen([trial(1, "search", 1, 1)], high=limits)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"objectives": [{"name": "score", "goal": "minimize"}]},
            "objectives.0.name: 'score' is already the job's metric",
        ),
        ({"objectives": SIZE * 2}, "objectives.1.name: 'size' is already an objective"),
        ({"objectives": [{"name": "parameters"}]}, "objectives.0.goal: is missing"),
        ({"objectives": [{"name": name, "goal": "minimize"} for name in "abcd"]}, "at most 3"),
        (
            {"measure": MEASURE | {"input": "saved_model"}},
            "measure.input: saved_model needs `protocol: vertex`",
        ),
    ],
)
def test_a_bad_objective_or_measure_stage_is_refused(fields, message):
    with pytest.raises(nasq.InputError) as error:
        nasq.NasJobSpec.checked(job_spec().model_dump() | fields)
    assert message in str(error.value)


@pytest.mark.parametrize("change", [{"objectives": SIZE}, {"measure": MEASURE}])
def test_an_update_cannot_change_what_is_optimized_or_measured(change):
    with pytest.raises(nasq.InputError, match=next(iter(change))):
        apply_update(job_spec(), job_spec(**change))
