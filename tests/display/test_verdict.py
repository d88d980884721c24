"""The sentence that says whether a winner is real."""

import pytest

from nasq.display.verdict import verdict_sentence
from nasq.model.records import Finalist, JobSummary, Verdict


def finalist(id, mean, seeds=5, stderr=0.001):
    trials = list(range(seeds))
    return Finalist(
        search_trial=id, baseline=id == 1, trials=trials, mean=mean, stderr=stderr if seeds > 1 else None
    )


def sentence(finalists, bounds=None, metric="val_accuracy"):
    verdict = None
    if bounds:
        lead, low, high = bounds
        verdict = Verdict(winner=0, against=0, lead=lead, low=low, high=high, clear=low > 0)
    return verdict_sentence(JobSummary.model_construct(id="abc", verdict=verdict), finalists, metric)


@pytest.mark.parametrize(
    ("metric", "means", "bounds", "amount"),
    [
        ("val_accuracy", (0.912, 0.9), (0.012, 0.007, 0.017), "1.2 points (0.7 to 1.7)"),
        ("eval/top1", (91.2, 90), (1.2, 0.7, 1.7), "1.2 points (0.7 to 1.7)"),
        ("val_loss", (0.1, 0.16), (0.06, 0.041, 0.08), "0.060 in val_loss (0.041 to 0.080)"),
        ("accumulated_reward", (0.9, 0.4), (0.5, 0.3, 0.7), "0.50 in accumulated_reward (0.30 to 0.70)"),
        ("reward", (900, 400), (500, 300, 700), "500 in reward (300 to 700)"),
        ("acc", (0.912, 0.9), (0.012, 0.00003, 0.024), "1.2 points (0.003 to 2.4)"),
    ],
)
def test_a_clear_lead_is_given_in_the_metrics_usual_unit(metric, means, bounds, amount):
    said = sentence([finalist(7, means[0]), finalist(1, means[1])], bounds, metric)
    assert said == f"The winner, search trial 7, beats your baseline by {amount}, over 5 seeds."


@pytest.mark.parametrize(
    ("ids", "low", "start"),
    [
        ((7, 8, 1), -0.003, "Nothing clearly beat your baseline: the best, search trial 7, leads it by 1.2 "),
        ((1, 7), 0.007, "Nothing beat your baseline: it leads the runner-up, search trial 7, by 1.2 "),
        ((7, 8), 0.007, "The winner, search trial 7, beats the runner-up, search trial 8, by 1.2 "),
        ((7, 8), -0.003, "The winner, search trial 7, is not clearly better than search trial 8: it leads "),
    ],
)
def test_only_a_clear_lead_is_called_a_win(ids, low, start):
    assert sentence([finalist(id, 0.9) for id in ids], (0.012, low, 0.027)).startswith(start)


def test_a_lead_is_untested_with_one_seed_or_with_seeds_that_change_nothing():
    assert sentence([finalist(7, 0.912, 1), finalist(1, 0.9, 1)]) == (
        "The winner, search trial 7, leads your baseline by 1.2 points, but with one seed that lead is "
        "untested. To test it: nasq confirm abc"
    )
    fixed = sentence([finalist(7, 0.912, stderr=0), finalist(1, 0.9, stderr=0)])
    assert "untested, since every seed gave the same result" in fixed


def test_a_lone_finalist_has_no_lead():
    assert sentence([finalist(7, 0.9, 1)]) is None
    assert "has a mean of 0.9 ± 0.001; there is no baseline" in sentence([finalist(7, 0.9)])
    assert sentence([finalist(1, 0.9)]).startswith("Nothing beat your baseline")
