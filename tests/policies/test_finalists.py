"""The choice of finalists, their repeats, and the interval of the winner's lead."""

from statistics import stdev

import pytest
from scipy import stats

from benchmarks.winner import simulated
from nasq.policies.finalists import Trained, Training, choose, compare, next_repeats
from nasq.policies.lead import lead_of


def trained(id, *results, baseline=False):
    """A result is a score, a list of scores, or the state of a training without one."""
    trainings = []
    for replicate, result in enumerate(results):
        fields = {"state": result}
        if not isinstance(result, str):
            fields = {"state": "succeeded", "scores": result if isinstance(result, list) else [result]}
        trainings.append(Training(trial=100 * id + replicate, replicate=replicate, **fields))
    return Trained(search_trial=id, baseline=baseline, trainings=trainings)


def ids(finalists):
    return [each.search_trial for each in finalists]


def test_the_finalists_are_the_best_and_the_baseline():
    architectures = [
        trained(1, 9, baseline=True),
        trained(2, 3),
        trained(3, 1),
        trained(4, 2),
        trained(5, "failed"),
    ]
    assert ids(choose(architectures, 2)) == [3, 4, 1]


def test_with_several_objectives_they_are_the_front_and_the_baseline():
    points = {2: [1, 5], 3: [2, 2], 4: [3, 3], 5: [4, 1]}
    architectures = [trained(1, [0, 0], baseline=True), *(trained(id, each) for id, each in points.items())]
    assert ids(choose(architectures, 1)) == [1, 2, 3, 5]


def test_an_earlier_winner_stays_beside_a_newcomer_with_one_seed():
    assert ids(choose([trained(1, 2, 2, 2), trained(2, 3, 3, 3), trained(3, 1)], 1, earlier=[1, 2])) == [3, 1]


def test_the_baseline_wins_a_tie():
    assert ids(choose([trained(1, 1), trained(2, 1, baseline=True)], 1)) == [2, 1]


def test_repeats_go_seed_by_seed_and_the_winner_and_the_baseline_first():
    finalists = [trained(1, 9, baseline=True), trained(2, 2), trained(3, 1)]
    assert next_repeats(finalists, 3, 3, may_drop=True) == [(3, 1), (1, 1), (2, 1), (3, 2)]


def test_a_finalist_that_is_clearly_behind_gets_no_more_seeds_but_the_baseline_does():
    finalists = [trained(1, 50, 51, 49, baseline=True), trained(2, 20, 21, 19), trained(3, 1, 2, 0)]
    assert next_repeats(finalists, 4, 9, may_drop=True) == [(3, 3), (1, 3)]
    assert next_repeats(finalists, 4, 9, may_drop=False) == [(3, 3), (1, 3), (2, 3)]


@pytest.mark.parametrize(
    ("results", "wanted"),
    [
        ((1, "failed", 1), [(1, 3)]),
        ((1, "failed", "infeasible"), []),
        ((1, "cancelled"), []),
        ((1, "running", "queued"), []),
    ],
)
def test_a_repeat_without_success_is_replaced_up_to_a_limit(results, wanted):
    assert next_repeats([trained(1, *results)], 3, 9, may_drop=True) == wanted


@pytest.mark.parametrize(
    "finalists",
    [
        [trained(1, 1, 2, 3)],
        [trained(1, 1), trained(2, 2)],
        [trained(1, 1, 1.1), trained(2, 2)],
        [trained(1, 1, 1, 1), trained(2, 2, 2, 2)],
    ],
    ids=["alone", "one seed", "one seed of the other", "the seed changes nothing"],
)
def test_there_is_no_verdict_without_a_measure_of_the_noise(finalists):
    assert compare(finalists) is None


def test_the_winner_is_compared_with_the_baseline_or_else_with_the_runner_up():
    others = [trained(2, 2, 2.1), trained(3, 1, 1.1)]
    for baseline, pair in [((9, 9.1), [3, 1]), ((0, 0.1), [1, 3])]:
        assert ids(compare([trained(1, *baseline, baseline=True), *others])[:2]) == pair
    assert ids(compare(others)[:2]) == [3, 2]


def test_the_upper_bound_for_two_finalists_is_welchs_on_the_new_seeds():
    one, other = [2.0, 1.0, 3.0, 2.5, 1.5], [5.0, 3.0, 7.0, 6.5, 3.5]
    scores = [dict(enumerate(each)) for each in (one, other)]
    error = ((stdev(one) ** 2 + stdev(other) ** 2) / 4) ** 0.5
    degrees = stats.ttest_ind(other, one, equal_var=False).df
    lead = lead_of(*scores, scores)
    assert lead.lead == 3
    assert lead.high == pytest.approx(3 + stats.t.ppf(0.95, degrees) * error)
    assert lead.low == pytest.approx(3 - stats.t.ppf(0.975, degrees) * error)


def test_a_lead_that_only_the_selecting_training_has_is_not_clear():
    assert compare([trained(1, -50, 1.0, 1.2, 0.8, 1.1), trained(2, 1, 1.1, 0.9, 1.2, 0.9)]).lead.low < 0


@pytest.mark.parametrize(
    ("draw", "least_clear", "most_clear"),
    [(simulated.normal(), 0, 0.07), (simulated.normal(3, better=50), 0.88, 1)],
    ids=["no lead", "three times the noise"],
)
def test_simulated_jobs_call_real_leads_clear_and_others_not(draw, least_clear, most_clear):
    clear, _, covers, _ = simulated.measure(draw, jobs=200, first_seed=0, seeds=5)
    assert least_clear <= clear <= most_clear
    assert covers >= 0.85
