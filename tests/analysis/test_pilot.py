"""Pilots: the statistics, the advice, and real ones."""

import json
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

from nasq.analysis.pilot import Noise, kendall, noise, prefers_one_stage, verdict
from nasq.spec.stage_settings import EarlyStopping
from tests.harness import job_spec


@given(st.lists(st.tuples(st.integers(0, 20), st.integers(0, 20)), min_size=8, max_size=30))
def test_tau_is_scipys_and_lies_in_its_interval(pairs):
    if tau := kendall(pairs):
        assert tau.value == pytest.approx(kendalltau(*zip(*pairs, strict=True)).statistic)
        assert -1 <= tau.low <= tau.value <= tau.high <= 1
    else:
        assert min(len(set(side)) for side in zip(*pairs, strict=True)) < 5


@pytest.mark.parametrize("count", [6, 10, 20])
def test_unrelated_scores_seldom_get_a_go_ahead(count):
    rng = Random(0)
    taus = [kendall([(rng.random(), rng.random()) for _ in range(count)]) for _ in range(400)]
    assert sum(verdict(count, tau, []) == "go_ahead" for tau in taus) <= 20
    assert sum(tau.low <= 0 <= tau.high for tau in taus) >= 340


@pytest.mark.parametrize(
    ("cheap", "noises", "expected"),
    [
        ([0, 2, 1, 3, 4, 6, 5, 7, 8, 9], [Noise(1, 10), None], "go_ahead"),
        ([2, 1, 0, 5, 4, 3, 9, 8, 7, 6], [Noise(1, 10)], "uncertain"),
        ([5, 1, 9, 3, 7, 0, 8, 2, 6, 4], [Noise(1, 10)], "train_longer"),
        ([5, 1, 9, 3, 7, 0, 8, 2, 6, 4], [Noise(1, 10), Noise(9, 10)], "noise"),
        ([0, 0, 0, 0, 0, 1, 1, 1, 2, 3], [], "equal_scores"),
        ([0, 1, 2, 3, 4], [], "too_few"),
        ([], [], "too_few"),
    ],
)
def test_the_advice(cheap, noises, expected):
    assert (
        verdict(len(cheap), kendall([(score, full) for full, score in enumerate(cheap)]), noises) == expected
    )


@pytest.mark.parametrize(
    ("judged", "cost_share", "train_steps", "expected"),
    [
        ("go_ahead", 0.2, 50, True),
        ("go_ahead", 0.01, 50, False),
        ("train_longer", 0.01, 50, True),
        ("train_longer", 0.2, 3, False),
        ("noise", 0.2, 50, False),
    ],
)
def test_one_stage_is_advised_unless_the_cheap_score_is_good_and_very_cheap(
    judged, cost_share, train_steps, expected
):
    assert prefers_one_stage(judged, cost_share, train_steps) is expected


def test_a_dead_network_does_not_hide_the_noise():
    assert noise([0.89, 0.9, 0.91], [0.1, 0.895, 0.9, 0.9, 0.9, 0.905, 0.905, 0.91]).ratio > 1


def test_a_pilot_runs_both_stages_to_their_end_and_is_a_warm_start(ready):
    block = {"function": "scripted:learns_late"}
    spec = job_spec(500, 4, job=block, train=(50, 2, block), algorithm="bayes", deadline="10h")
    spec.search.early_stopping = EarlyStopping()
    found = json.loads(ready.nasq("pilot", ready.write(spec), "--architectures", 8, "--json").out())
    assert (found["verdict"], found["tau"], found["architectures"]) == ("go_ahead", 1, 8)
    assert found["one_stage"] is False  # two steps are too few for early stopping
    assert [(step["step"], step["tau"]) for step in found["steps"]] == [(1, -1), (2, 1)]
    assert (
        0 < found["noise"]["search"]["between_seeds"] < 0.1 < found["noise"]["train"]["between_architectures"]
    )
    search, train = (found["cost"][stage]["seconds"] for stage in ("search", "train"))
    assert found["search_trials"] == {"max_trial_count": 500, "deadline": 4 * int((36000 - train) / search)}

    job = ready.client.job(found["id"])
    tried = [trial.params["x"] for trial in job.trials("search")]
    assert (len(set(tried)), tried[8:], len(job.trials("train", "succeeded"))) == (8, tried[:1] * 3, 11)
    assert "Go ahead" in ready.nasq("show", job.id).out()
    ready.nasq("report", job.id, "-o", "pilot.html")
    assert "Go ahead" in (ready.folder / "pilot.html").read_text()
    after = ready.run(job_spec(2, 1, job=block, algorithm="bayes", warm_start=[job.id]))
    assert after.trial(1).params["x"] not in tried
    assert after.best().params["x"] >= sorted(set(tried))[-3]


def test_an_objectives_repeats_get_the_same_parameters(ready):
    block = {"protocol": "optuna", "function": "objectives:layers", "preload": ["optuna"]}
    spec = job_spec(50, 4, job=block, train=(50, 2, block), algorithm="bayes", space={})
    assert "Go ahead" in ready.nasq("pilot", ready.write(spec)).out()
    params = [trial.params for trial in ready.client.jobs()[-1].trials("search")]
    assert params[10:] == params[:1] * 3


def test_a_pilot_needs_a_train_stage(machine):
    assert "job.json: train: is missing" in machine.nasq("pilot", machine.write(job_spec()), status=2).err()
