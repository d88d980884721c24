"""The accounting and the figures of the benchmark by cost, on made-up problems."""

import numpy as np
import pytest

from benchmarks.cost import figures, store
from benchmarks.cost.methods import METHODS
from benchmarks.cost.problems import Problem, Run
from benchmarks.cost.real.results import CHANCE, Model, Result, mean_accuracy, seconds_to_reach
from benchmarks.cost.report import Report
from benchmarks.cost.rivals.bayes import Bayes
from benchmarks.cost.rivals.with_optuna import random_with_halving, tpe_with_hyperband
from benchmarks.cost.simulation import START_COST, simulate
from benchmarks.cost.store import Record, Search, Traces

STEPS = 4
WORST = {"toy": 100}


def toy(steps=STEPS):
    """The rank is 2 at x = 0 and 100 at x = 1. Above 0.9 a training diverges."""

    def train(point):
        values = np.full(steps, point["x"])
        if point["x"] > 0.9:
            values[1:] = np.nan
        return Run(values, 1 / steps, 2 + 98 * point["x"])

    return Problem("toy", {"x": None, "layers": 3}, steps, 100, lambda seed: train)


class Scripted:
    def __init__(self, suggestions, verdicts=()):
        self.suggestions, self.verdicts, self.heard = list(suggestions), dict(verdicts), []

    def suggest(self, new_trial, now):
        if not self.suggestions:
            return None
        return self.suggestions.pop(0)

    def report(self, trial, step, value, now):
        self.heard.append((trial, step))
        return self.verdicts.get((trial, step), "continue")


def traces(*runs, budget=48):
    return Traces("v", {Search("toy", 8, seed): Record(budget, trace) for seed, trace in enumerate(runs)})


def test_cost_is_the_time_of_all_workers_whether_busy_or_not():
    trace = simulate(toy(), Scripted([{"x": 0.5}]), workers=3, budget=10, seed=0)
    assert trace == [pytest.approx((3 * (1 + START_COST), 51))]


def test_a_stopped_trial_costs_its_steps_and_is_no_model():
    tuner = Scripted([{"x": 0}, {"x": 0.5}], {(0, 2): "stop"})
    assert simulate(toy(), tuner, 1, 10, 0) == [pytest.approx((1.5 + 2 * START_COST, 51))]


def test_a_suspended_trial_continues_from_its_step_and_pays_for_another_start():
    tuner = Scripted([{"x": 0}, 0], {(0, 1): "suspend"})
    assert simulate(toy(), tuner, 1, 10, 0) == [pytest.approx((1 + 2 * START_COST, 2))]
    assert tuner.heard == [(0, 1), (0, 2), (0, 3), (0, 4)]


def test_a_model_that_is_finished_past_the_budget_does_not_count():
    assert simulate(toy(), Scripted([{"x": 0}]), 1, 1, 0) == []


@pytest.mark.parametrize("make_tuner", [random_with_halving, tpe_with_hyperband, Bayes])
def test_a_rivals_trace_begins_with_that_of_a_smaller_budget(make_tuner):
    problem = toy(steps=9)
    short, long = (simulate(problem, make_tuner(problem, 2, 0), 2, budget, 0) for budget in (6, 14))
    assert short and short == [(cost, rank) for cost, rank in long if cost <= 6]


def test_quality_is_the_geometric_mean_and_a_run_without_a_model_has_the_worst_rank():
    runs = [[(10, 4), (20, 1)], [(15, 9)]]
    assert [figures.quality(runs, cost, 100) for cost in (5, 10, 15, 20)] == pytest.approx([100, 20, 6, 3])


def test_a_rival_is_charged_only_until_it_first_has_its_final_quality():
    rival = traces([(10, 16), (20, 4)], [(30, 9)])
    (case,) = figures.cases(traces([(5, 7), (12, 6), (40, 1)]), rival, WORST)
    assert (case.rival_quality, case.rival_cost, case.cost, case.ratio) == pytest.approx((6, 30, 12, 0.4))


def test_a_method_against_itself_has_a_ratio_of_one():
    own = traces([(10, 17), (21, 3)], [(33, 7), (70, 2)], [(8, 11)], budget=96)
    assert [case.ratio for case in figures.cases(own, own, WORST)] == [1, 1]


def test_nasq_pays_its_real_cost_past_the_budget_and_twice_its_own_budget_if_it_never_arrives():
    own = traces([(60, 5)], budget=96)
    (late,) = figures.cases(own, traces([(30, 5)]), WORST)
    (missed,) = figures.cases(own, traces([(24, 4)]), WORST)
    assert (late.cost, late.is_missed, missed.cost, missed.is_missed) == (60, False, 192, True)
    assert figures.cost_ratio([late, missed]) == pytest.approx(4)


def test_only_a_consistent_loss_is_clearly_worse():
    good, bad = (traces(*([(10, least + seed)] for seed in range(8))) for least in (1, 9))
    tied = traces([(10, 1)], [(20, 1)])
    pairs = [(bad, good), (good, bad), (good, good), (tied, tied)]
    p_values = [figures.differences(own, rival, WORST)[0].p_value for own, rival in pairs]
    assert [each < figures.SIGNIFICANCE for each in p_values] == [True, False, False, False]


def test_traces_are_read_as_they_were_saved(tmp_path):
    kept = traces([(8.08, 7776), (12.5, 1.25)], [])
    store.save(kept, tmp_path / "method.txt")
    assert store.load(tmp_path / "method.txt") == kept
    assert kept.covers(Search("toy", 8, 1), 48) and not kept.covers(Search("toy", 8, 1), 96)


def test_the_report_has_a_row_for_each_rival_with_runs(capsys):
    known = {"nasq": traces([(10, 2)]), "bayes": traces([(40, 2)])}
    Report({name: known.get(name, Traces()) for name in METHODS}, WORST).print(every_case=True)
    printed = capsys.readouterr().out
    assert "| `bayes`, full length | **0.25** |" in printed and "Optuna" not in printed


def test_a_real_search_is_judged_by_the_test_accuracy_of_its_choice_by_validation(tmp_path):
    def result(*models):
        return Result("v", 60, 30, 50, 9, 99, [Model(*each) for each in models])

    results = [result((10, 80, 79), (20, 85, 84), (30, 84, 90)), result((15, 82, 82))]
    assert [mean_accuracy(results, seconds) for seconds in (5, 15, 30)] == [CHANCE, 80.5, 83]
    assert [seconds_to_reach(results, accuracy) for accuracy in (83, 84)] == [20, np.inf]
    results[0].save(tmp_path / "result.json")
    assert Result.load(tmp_path / "result.json") == results[0]
