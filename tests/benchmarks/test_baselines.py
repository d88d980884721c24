"""The benchmark of searches that begin with a baseline, on a made-up table."""

import gzip
from itertools import product

import numpy as np
import pytest

from benchmarks.search import baselines
from benchmarks.search.problems import replayed
from benchmarks.search.replay import Nasq, replay
from benchmarks.search.runs import Run

NAME = "made_up_for_baselines"


@pytest.fixture(autouse=True)
def made_up_table(tmp_path, monkeypatch):
    """Its 1,000 rows have the scores from 0 to 999."""
    lines = ["x_a,x_b,x_c,val", *(f"{a},{b},{c},{a}{b}{c}" for a, b, c in product(range(10), repeat=3))]
    (tmp_path / "tables").mkdir()
    (tmp_path / "tables" / f"{NAME}.csv.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    monkeypatch.setenv("NASQ_TEST_DATA", str(tmp_path))


@pytest.mark.parametrize(("part", "low", "high"), [("good-baseline", 950, 999), ("poor-baseline", 0, 499)])
def test_baselines_come_from_the_whole_of_their_share_of_the_table(part, low, high):
    problem, case = replayed(NAME), baselines.CASES[part]
    drawn = [baselines.drawn_baseline(Run("bayes", NAME, seed), case) for seed in range(3000)]
    scores = [problem.run(each).score for each in drawn]
    assert (min(scores), max(scores)) == (low, high)


def test_the_baseline_is_one_of_the_trials_that_are_counted():
    problem, best = replayed(NAME), dict.fromkeys(["x_a", "x_b", "x_c"], "9")
    tried = [each.params for each in replay(problem, baselines.StartingWith(best, problem, "bayes", 0), 9, 0)]
    assert len(tried) == 9 and tried.count(best) == 1


@pytest.mark.parametrize("trials", [10, 60])
def test_ending_at_the_tables_best_does_not_change_the_regret(trials):
    problem = replayed(NAME)
    whole = replay(problem, Nasq(problem, "bayes", 0), trials, 0)
    regret = baselines.final_regret(problem, Nasq(problem, "bayes", 0), trials, 0)
    assert regret == min(each.measured.regret for each in whole)


def test_the_error_of_a_ratio_pairs_the_seeds():
    without = np.array([2, 6])
    assert baselines.ratio(np.array([1, 3]), without) == (0.5, 0)
    assert baselines.ratio(np.array([2, 2]), without) == pytest.approx((0.5, 0.25))
