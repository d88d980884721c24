"""Early stopping by a model of the learning curves, in simulated searches."""

import math
import random
from random import Random
from statistics import fmean, median

import pytest

from nasq.policies.stopping.facts import SearchFacts, UnfinishedTrial
from nasq.policies.stopping.policy import StoppingPolicy
from nasq.policies.stopping.rungs import MOST_POINTS, is_due, steps_to_keep
from nasq.samplers.base import Curve, History
from nasq.samplers.registry import sampler_for
from nasq.spec.values import fingerprint
from tests.support.curve_search import STEPS, UNIT, Search, final_score, rising, spec_of


def share_trained(search):
    return sum(search.steps.values()) / (STEPS * len(search.steps))


def best_tried(search, value=final_score):
    return max(map(value, search.params))


def test_a_trial_is_judged_whenever_its_step_has_doubled():
    assert steps_to_keep(range(1, 21)) == [1, 2, 4, 8, 16, 20]
    assert steps_to_keep(range(500, 5001, 500)) == [500, 1000, 1500, 2500, 4500, 5000]
    assert len(steps_to_keep([2.0**power for power in range(99)])) == MOST_POINTS
    assert (is_due(0, None), is_due(7, 4), is_due(8, 4)) == (True, False, True)


def test_it_finishes_a_very_good_model_for_a_small_share_of_the_training():
    search = Search()
    assert search.best() > 0.898 and share_trained(search) < 0.45
    assert len(search.ended("stopped")) + len(search.ended("succeeded")) == 40


def test_a_new_policy_decides_as_the_old_one_would_have():
    assert Search(trials=20, forgets=True).decisions == Search(trials=20).decisions


def test_a_lower_value_wins_where_that_is_the_goal_whatever_its_unit():
    spec = spec_of(metric={"name": "loss", "goal": "minimize"})
    search = Search(spec, lambda params, step: {"loss": 1e6 * (1 - rising(params, step)["score"])})
    assert search.best() > 0.898
    assert all(0 <= each.low <= each.value <= each.high for each in search.outlooks.values())


def test_trials_that_cannot_resume_are_only_continued_or_stopped():
    search = Search(can_resume=False)
    assert not search.suspensions and search.best() > 0.895 and share_trained(search) < 0.6


def test_it_learns_that_the_slow_starters_end_best():
    def crossing(params, step):
        return {"score": final_score(params) + 4 * (0.9 - final_score(params)) * math.exp(-step / 4)}

    assert crossing({"x": 0, "y": 0}, 4)["score"] > crossing({"x": 0.7, "y": 0.4}, 4)["score"]
    assert Search(train=crossing, trials=60).best() > 0.895


def test_noise_does_not_hide_a_good_model():
    def noisy(params, step):
        return {"score": rising(params, step)["score"] + random.Random(f"{params}{step}").gauss(0, 0.02)}

    search = Search(train=noisy)
    assert search.best() > 0.89 and share_trained(search) < 0.7
    assert set(search.suspensions) & set(search.ended("succeeded"))


def test_a_stopped_trial_is_predicted_at_its_end_and_not_at_its_last_value():
    search = Search(spec_of(algorithm="random"), trials=60)
    early = {trial: each for trial, each in search.outlooks.items() if search.steps[trial] <= 2}
    errors = [
        abs(each.value - final_score(search.params[trial]) + 0.3 / STEPS) for trial, each in early.items()
    ]
    assert len(early) > 10 and median(errors) < 0.07  # their last values are 0.14 to 0.29 too low
    assert {round(each.final_step) for each in early.values()} == {STEPS}
    assert median(each.remaining_seconds for each in early.values()) == pytest.approx(STEPS, rel=0.35)


@pytest.mark.parametrize("bad", [math.nan, math.inf, -math.inf])
def test_a_trial_that_diverges_is_stopped_at_its_next_rung(bad):
    def diverging(params, step):
        if params["x"] > 0.6 and step >= 2:
            return {"score": bad}
        return rising(params, step)

    search = Search(train=diverging)
    diverged = [trial for trial, params in enumerate(search.params) if params["x"] > 0.6]
    assert diverged and max(search.steps[trial] for trial in diverged) <= 4
    assert search.best() > 0.85


@pytest.mark.parametrize(
    "score", [lambda step: 0.5, lambda step: math.nan, lambda step: 1e300 * step, lambda step: -1e-300 / step]
)
def test_a_search_ends_whatever_the_values(score):
    search = Search(train=lambda params, step: {"score": score(step)}, trials=12)
    assert len(search.states) == 12
    assert bool(search.ended("succeeded")) == math.isfinite(score(1))


def test_the_length_is_learned_also_where_it_depends_on_the_architecture():
    spec = spec_of(space={"x": UNIT, "y": UNIT, "epochs": [8, 32]})
    search = Search(spec, length=lambda params: params["epochs"], max_step=None, trials=60)
    assert search.best(lambda params: rising(params, params["epochs"])["score"]) > 0.885
    lengths = [
        each.final_step for trial, each in search.outlooks.items() if search.params[trial]["epochs"] == 32
    ]
    assert median(lengths) == pytest.approx(32, rel=0.2)


def test_it_keeps_to_a_constraint():
    spec = spec_of(constraints=[{"metric": "size", "max": 0.5}])
    search = Search(spec, lambda params, step: rising(params, step) | {"size": params["x"]}, trials=50)
    assert 0.84 < search.best() <= 0.86
    assert sum(params["x"] > 0.5 for params in search.params[25:]) < 13


def test_with_two_objectives_cheap_models_are_finished_too():
    spec = spec_of(objectives=[{"name": "size", "goal": "minimize"}])
    search = Search(spec, lambda params, step: rising(params, step) | {"size": 0.1 + params["x"]})
    sizes = [search.params[trial]["x"] for trial in search.ended("succeeded")]
    assert min(sizes) < 0.3 and search.best() > 0.89 and search.ended("stopped")


def test_no_trial_is_stopped_while_it_lacks_an_objective():
    def late_size(params, step):
        if step == STEPS:
            return rising(params, step) | {"size": params["x"]}
        return rising(params, step)

    search = Search(spec_of(objectives=[{"name": "size", "goal": "minimize"}]), late_size, trials=12)
    assert len(search.ended("succeeded")) == 12


def test_it_searches_a_conditional_space():
    def final(params):
        return (
            0.9
            - abs(len(params["layers"]) - 3) / 10
            - fmean(abs(each - 32) for each in params["layers"]) / 500
        )

    spec = spec_of(space={"layers": {"type": "repeat", "min": 1, "max": 5, "of": [8, 16, 32, 64]}})
    assert (
        Search(spec, lambda params, step: {"score": final(params) - 0.3 / step}, trials=50).best(final)
        > 0.885
    )


@pytest.mark.parametrize("algorithm", ["bayes", "evolution", "reinforce", "random", "grid"])
def test_with_any_sampler_a_small_space_is_used_up_and_its_best_is_finished(algorithm):
    spec = spec_of(algorithm=algorithm, space={"x": [0.1, 0.3, 0.5, 0.7, 0.9], "y": [0, 0.4, 0.8, 1]})
    search = Search(spec)
    assert (len(search.params), search.best()) == (20, 0.9)
    if algorithm == "grid":
        assert search.params == sampler_for(spec).propose(History(), 20)


@pytest.mark.parametrize("parallel", [1, 64])
def test_it_works_with_one_slot_and_with_more_slots_than_it_models(parallel):
    search = Search(spec_of(parallel), trials=20 + parallel)
    assert search.best() > best_tried(search) - 0.003 and share_trained(search) < 0.6


def test_with_two_slots_a_very_poor_first_trial_is_not_trained_to_its_end():
    first = sampler_for(spec_of(2)).propose(History(), 1)[0]

    def first_is_poor(params, step):
        return {"score": rising(params, step)["score"] - 5 * (params == first)}

    search = Search(spec_of(2), first_is_poor, trials=10)
    assert search.params[0] == first and search.steps[0] <= STEPS / 2


def test_as_many_trials_are_finished_as_a_round_trains():
    search = Search(leaders=5)
    fifth = sorted(final_score(search.params[trial]) for trial in search.ended("succeeded"))[-5]
    assert fifth > sorted(map(final_score, search.params))[-5] - 0.005


def test_what_cannot_end_in_time_gives_way_to_what_can():
    def pace(params):
        return 1 + 19 * (params["x"] > 0.5)

    search = Search(spec_of(algorithm="random"), pace=pace, trials=24, seconds_left=400)
    assert {pace(search.params[trial]) for trial in search.ended("succeeded")} == {1}


@pytest.mark.parametrize("slower", [0, 1])
def test_of_two_equally_promising_architectures_the_cheaper_is_tried(slower):
    spec = spec_of(space={"x": UNIT, "y": UNIT, "kind": [0, 1]})
    search = Search(spec, pace=lambda params: 1 + 9 * (params["kind"] == slower))
    assert fmean(params["kind"] == slower for params in search.params[10:]) < 0.35


@pytest.mark.parametrize("slower", [0, 1])
def test_without_early_stopping_the_sampler_prefers_the_cheaper_only_under_a_budget(slower):
    def share_of_slow(has_budget, times):
        spec, history = spec_of(space={"x": UNIT, "y": UNIT, "kind": [0, 1]}), History()
        history.has_budget, sampler = has_budget, sampler_for(spec)
        for trial in range(40):
            (params,) = sampler.propose(history, 1)
            history.start(trial, params)
            seconds = 1 + times * (params["kind"] == slower)
            history.end(trial, "succeeded", {"score": final_score(params)}, curve=Curve(seconds=seconds))
        return fmean(each.params["kind"] == slower for each in history.results[8:])

    assert share_of_slow(True, 29) < 0.3
    assert share_of_slow(False, 29) == share_of_slow(False, 0) > share_of_slow(True, 29)


class SearchFromBaseline(Search):
    """As in a job, the baseline is the first trial. It takes `slowness` times as long as the others."""

    def __init__(self, spec, score=lambda step: -step, slowness=5, **options):
        def is_baseline(params):
            return fingerprint(params) == fingerprint(spec.baseline)

        def train(params, step):
            if is_baseline(params):
                return {"score": score(step)}
            return rising(params, step)

        super().__init__(spec, train, pace=lambda params: slowness if is_baseline(params) else 1, **options)

    def _run(self):
        self._next = [self.spec.baseline]
        self._fill()
        super()._run()


BASELINES = [{"x": 0.1, "y": 0.9}, {}, {"x": 0.1}, {"x": 7, "y": "auto", "z": 1}]


@pytest.mark.parametrize("baseline", BASELINES, ids=str)
@pytest.mark.parametrize("algorithm", ["bayes", "evolution"])
@pytest.mark.parametrize("score", [lambda step: -step, lambda step: math.nan], ids=["poor", "diverged"])
def test_the_baseline_is_never_suspended_or_stopped(baseline, algorithm, score):
    search = SearchFromBaseline(spec_of(algorithm=algorithm, baseline=baseline), score, trials=16)
    assert search.steps[0] == STEPS and 0 not in search.suspensions and search.ended("stopped")


@pytest.mark.parametrize("baseline", BASELINES[:2], ids=str)
def test_the_baseline_goes_on_when_it_cannot_end_in_time(baseline):
    search = SearchFromBaseline(spec_of(baseline=baseline), slowness=20, trials=12, seconds_left=200)
    assert search.steps[0] == STEPS


@pytest.mark.parametrize("baseline", BASELINES[:2], ids=str)
def test_a_baseline_that_something_else_has_suspended_is_the_next_to_run(baseline):
    spec, history = spec_of(baseline=baseline), History()
    for trial in range(1, 7):
        history.start(trial, {"x": trial / 10, "y": 0.4})
        history.end(trial, "succeeded", {"score": trial}, curve=Curve([(1, trial - 1), (STEPS, trial)]))
    history.start(0, spec.baseline)
    suspended = UnfinishedTrial(id=9, first_trial=0, state="suspended", curve=Curve([(16, -99)]))
    facts = SearchFacts(unfinished=[suspended], parallel=4, room=1, proposals_left=9, max_step=STEPS)
    decisions = StoppingPolicy(spec).decide(history, facts)
    assert decisions.next[0] == 9 and not decisions.stop


@pytest.mark.parametrize("baseline", BASELINES[:2], ids=str)
def test_a_baseline_that_nothing_beats_takes_no_place_among_the_leaders(baseline):
    search = SearchFromBaseline(spec_of(baseline=baseline), lambda step: 5 - 0.3 / step, 0.1, leaders=3)
    assert len(search.ended("succeeded")) >= 1 + 3


def test_the_curve_of_a_baseline_outside_the_space_changes_no_prediction():
    high, low = (
        SearchFromBaseline(spec_of(algorithm="random", baseline={"x": 2, "y": 0}), score, 0.5, trials=16)
        for score in (lambda step: step, lambda step: -step)
    )
    assert high.outlooks and high.decisions == low.decisions


@pytest.mark.parametrize("algorithm", ["bayes", "evolution"])
def test_the_search_leaves_a_poor_baseline(algorithm):
    spec = spec_of(algorithm=algorithm, baseline={"x": 0.05, "y": 0.95})
    search = SearchFromBaseline(spec, lambda step: rising(spec.baseline, step)["score"], 1, trials=30)
    assert search.best() > 0.87


@pytest.mark.parametrize(("algorithm", "share"), [("bayes", 0.5), ("evolution", 0.33)])  # 0.25 by chance
def test_the_model_proposes_near_the_baseline_until_unfinished_trials_beat_it(algorithm, share):
    space = {f"edge{index}": ["a", "b", "c", "d"] for index in range(8)}
    spec = spec_of(16, algorithm=algorithm, space=space, baseline=dict.fromkeys(space, "a"))

    def share_of_a(own_score):
        history, rng, unfinished = History(), Random(0), []
        history.start(0, spec.baseline)
        history.end(0, "succeeded", {"score": own_score}, curve=Curve([(1, own_score), (STEPS, own_score)]))
        for trial in range(1, 9):
            history.start(trial, spec.space.sample(rng))
            curve = Curve([(1, trial), (STEPS // 2, trial)])
            unfinished.append(UnfinishedTrial(id=trial, first_trial=trial, state="running", curve=curve))
        facts = SearchFacts(unfinished=unfinished, parallel=16, room=8, proposals_left=99, max_step=STEPS)
        proposals = StoppingPolicy(spec).decide(history, facts).next
        return fmean(value == "a" for params in proposals for value in params.values())

    assert share_of_a(own_score=99) > share > share_of_a(own_score=-99)
