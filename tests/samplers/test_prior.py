"""The baseline as a prior: where a search begins, and how the trust in it fades."""

import math
from itertools import pairwise
from statistics import mean

import numpy as np
import pytest

from nasq.runtime.suggestions import choice
from nasq.samplers.base import MEASURED, Evaluation, History
from nasq.samplers.baseline import Baseline
from nasq.samplers.encoding.clipping import clipped
from nasq.samplers.encoding.genes import UNKNOWN
from nasq.samplers.encoding.genome import Genome
from nasq.samplers.prior import Prior
from nasq.samplers.registry import sampler_for
from nasq.samplers.trust import trust_in_baseline
from nasq.spec.space import Space
from tests.harness import job_spec
from tests.samplers.objective import optuna_spec, search_objective
from tests.samplers.test_samplers import CELL, COST, LIMIT, count_of, every_learner, search
from tests.support.spaces import WHOLE_GRAMMAR

pytestmark = pytest.mark.filterwarnings("error")

ALL_A = dict.fromkeys(CELL, "a")
LEAST_KEPT = {"bayes": 4.5, "evolution": 2.8, "reinforce": 2.8}
"""How many of the baseline's edges an early proposal has on average. By chance it has 2."""
BRANCH = {"type": "branch", "options": {"conv": {"kernel": [3, 5]}, "skip": {}}}


def first_proposals(spec, count=20):
    history = History()
    history.start(0, spec.baseline)
    return sampler_for(spec).propose(history, count)


def counting(value):
    return lambda params: ("succeeded", {"score": count_of(params, value)})


@every_learner
@pytest.mark.parametrize("baseline", [ALL_A, ALL_A | {"edge0": "z"}, ALL_A | {"seed": 1}])
def test_a_search_begins_near_the_baseline(algorithm, baseline):
    proposals = first_proposals(job_spec(algorithm=algorithm, space=CELL, baseline=baseline))
    assert mean(count_of(params, "a") for params in proposals) > LEAST_KEPT[algorithm]


@every_learner
def test_what_the_baseline_leaves_out_is_drawn_evenly(algorithm):
    proposals = first_proposals(job_spec(algorithm=algorithm, space=CELL, baseline={"edge0": "a"}), 200)
    least = {"bayes": 0.6, "evolution": 0.4, "reinforce": 0.4}[algorithm]  # 0.25 by chance
    assert mean(params["edge0"] == "a" for params in proposals) > least
    for value in "abcd":
        assert 0.15 < mean(params["edge1"] == value for params in proposals) < 0.35


@every_learner
@pytest.mark.parametrize("baseline", [{}, {"edge0": "z", "seed": 1}], ids=str)
def test_a_baseline_with_no_value_of_the_space_changes_no_proposal(algorithm, baseline):
    def proposals(**fields):
        sampler, history = sampler_for(job_spec(algorithm=algorithm, space=CELL, **fields)), History()
        for trial in range(20):
            [params] = sampler.propose(history, 1)
            history.start(trial, params)
            history.end(trial, *counting("b")(params))
        return [result.params for result in history.results]

    assert proposals(baseline=baseline) == proposals()


@every_learner
def test_a_good_baseline_speeds_up_a_short_search(algorithm):
    ideal = dict(zip(CELL, "abcdabcd", strict=True))

    def merit(params):
        return len(params.items() & ideal.items())

    def run(params):
        return "succeeded", {"score": merit(params)}

    def best(**fields):
        specs = [job_spec(algorithm=algorithm, space=CELL, seed=seed, **fields) for seed in range(6)]
        return mean(max(map(merit, search(spec, 16, run, in_flight=7)[1:])) for spec in specs)

    gain = {"bayes": 1, "evolution": 0.8, "reinforce": 0.8}[algorithm]
    assert best(baseline=ideal | {"edge0": "b", "edge1": "c"}) > best() + gain


@pytest.mark.parametrize(("algorithm", "trials"), [("bayes", 50), ("evolution", 150), ("reinforce", 150)])
def test_a_search_leaves_a_poor_baseline(algorithm, trials):
    proposals = search(job_spec(algorithm=algorithm, space=CELL, baseline=ALL_A), trials, counting("d"))
    assert max(count_of(params, "d") for params in proposals) >= 7


def test_the_model_of_bayes_stays_near_a_baseline_outside_the_space_where_results_tell_it_nothing():
    def nearness(**fields):
        spec = job_spec(algorithm="bayes", space=CELL, **fields)
        history = History([(dict.fromkeys(CELL, value), "succeeded", {"score": 1}) for value in "abcd"])
        return mean(count_of(params, "a") for params in sampler_for(spec).propose(history, 8))

    assert nearness(baseline=ALL_A | {"seed": 1}) > nearness() + 3


@every_learner
def test_a_learned_space_is_searched_near_the_baseline_before_and_after_the_first_result(algorithm):
    spec = optuna_spec(algorithm=algorithm, baseline=ALL_A)
    asked = dict.fromkeys(CELL, choice("abcd"))
    least = {"bayes": 3.5, "evolution": 2.6, "reinforce": 2.6}[algorithm]  # 2 by chance
    for in_flight, count in [(0, 13), (99, 99)]:
        tried = search_objective(spec, asked, lambda values: count_of(values, "a"), count, in_flight)
        assert mean(count_of(values, "a") for values in tried[1:]) > least


def drawn(space, baseline, count=400):
    spec = job_spec(algorithm="bayes", space=space, baseline=baseline)
    genome = Genome(spec.space)
    rows = Prior(spec, genome).draw(count, np.random.default_rng(0))
    return spec, [genome.decode(row) for row in rows]


def test_a_changed_label_is_mostly_one_that_the_baseline_has_elsewhere():
    _, draws = drawn(CELL, ALL_A | {"edge0": "b"})
    changed = [params[name] for params in draws for name in list(CELL)[1:] if params[name] != "a"]
    assert set(changed) == {"b", "c", "d"} and changed.count("b") > 0.8 * len(changed)


def test_draws_are_valid_where_a_reused_label_changes_which_parameters_exist():
    blocks = [{"op": {"kind": "conv", "kernel": 5}}, {"op": {"kind": "skip"}}]
    space = {"blocks": {"type": "repeat", "min": 1, "max": 3, "of": {"op": BRANCH}}}
    spec, draws = drawn(space, {"blocks": blocks})
    assert all(spec.space.architecture(params) == params for params in draws)
    assert {len(params["blocks"]) for params in draws} == {1, 2, 3}


def test_draws_for_a_number_beyond_its_range_lie_at_the_nearer_end():
    _, draws = drawn(WHOLE_GRAMMAR, {"lr": 50})
    assert mean(params["lr"] == pytest.approx(WHOLE_GRAMMAR["lr"]["high"]) for params in draws) > 0.7


@pytest.mark.parametrize(
    ("node", "value", "expected"),
    [
        ({"type": "int", "low": 1, "high": 6}, 10**400, 6),
        ({"type": "float", "low": 0, "high": 1}, -3, 0),
        ({"type": "float", "low": 0, "high": 1}, True, UNKNOWN),
        ([0.001, 0.01, 0.1], 0.04, 0.1),
        ([0, 10, 100], 40, 10),
        (["relu", "gelu"], "tanh", UNKNOWN),
        (BRANCH, {"kind": "conv", "kernel": 7, "more": 1}, {"kind": "conv", "kernel": 5}),
        (BRANCH, {"kind": "pool"}, UNKNOWN),
        ({"type": "repeat", "min": 2, "max": 3, "of": [8, 16]}, [9], [8, UNKNOWN]),
        ({"type": "repeat", "min": 2, "max": 3, "of": [8, 16]}, [16] * 5, [16] * 3),
        ({"type": "subset", "values": [1, 2, 3], "size": 2}, [9, 3, 3], [3]),
    ],
)
def test_a_value_is_clipped_to_the_nearest_that_the_space_has(node, value, expected):
    assert clipped({"x": value}, Space.model_validate({"x": node})).get("x", UNKNOWN) == expected


def trust(own, others, **fields):
    """`own` is the state and the metrics of the baseline, if it has ended, and `others` those of the rest."""
    spec = job_spec(**{"space": CELL, "baseline": ALL_A} | fields)
    history = History([(ALL_A | {"edge0": "b"}, *each) for each in others])
    if own:
        history.results.append(Evaluation(ALL_A, *own))
    return trust_in_baseline(spec, Baseline(spec), history)


def scored(score, size=0):
    return "succeeded", {"score": score, "size": size}


def test_trust_falls_with_each_result_until_it_is_gone():
    trusts = [trust(None, [scored(1)] * count) for count in range(61)]
    assert (trusts[0], trusts[-1]) == (1, 0)
    assert all(before > after for before, after in pairwise(trusts))
    assert trust(None, [scored(1)] * 500) == trust(None, [], baseline=None) == 0


def test_a_measurement_costs_no_trust():
    assert trust(None, [(MEASURED, {"size": 1})]) == 1


@pytest.mark.parametrize(
    ("own", "other", "fields", "is_beaten"),
    [
        (scored(1), scored(2), {}, True),
        (scored(1), scored(1), {}, False),
        (scored(1), scored(2), {"metric": {"name": "score", "goal": "minimize"}}, False),
        (scored(1), scored(math.nan), {}, False),
        (scored(1), ("failed", {"score": 2}), {}, False),
        (("failed", {}), scored(-9), {}, True),
        (scored(1), scored(2, size=99), {"constraints": LIMIT}, False),
        (scored(2, size=99), scored(1), {"constraints": LIMIT}, True),
        (scored(1, size=5), scored(2, size=6), {"objectives": COST}, False),
        (scored(1, size=5), scored(1, size=4), {"objectives": COST}, True),
    ],
)
def test_trust_falls_further_for_a_result_that_beats_the_baseline(own, other, fields, is_beaten):
    assert (trust(own, [other], **fields) < trust(None, [other] * 2, **fields)) == is_beaten


@every_learner
def test_the_baseline_is_not_proposed_again_with_a_rounding_error(algorithm):
    space = {"lr": {"type": "float", "low": 1e-4, "high": 1e-1, "log": True}, "width": [32, 64]}
    spec = job_spec(algorithm=algorithm, space=space, baseline={"lr": 0.001, "width": 64})
    assert {"lr": pytest.approx(0.001), "width": 64} not in first_proposals(spec)
