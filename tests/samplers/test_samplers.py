"""The contract that every sampler keeps, and what those that learn make of their results."""

import json
import math
from random import Random
from statistics import mean
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nasq.samplers.base import MEASURED, History
from nasq.samplers.registry import sampler_for
from nasq.spec.job import Algorithm
from nasq.spec.values import fingerprint
from tests.harness import job_spec
from tests.support.spaces import WHOLE_GRAMMAR, spaces

pytestmark = pytest.mark.filterwarnings("error")

LEARNERS = ["bayes", "evolution", "reinforce"]
every_algorithm = pytest.mark.parametrize("algorithm", get_args(Algorithm))
every_learner = pytest.mark.parametrize("algorithm", LEARNERS)
FINITE = {**WHOLE_GRAMMAR, "lr": [0.1, 0.01]}
CELL = {f"edge{i}": ["a", "b", "c", "d"] for i in range(8)}
LIMIT = [{"metric": "size", "min": -5, "max": 50}]


def anything(params):
    """Every way to end, and numbers that are hard to model."""
    rng = Random(fingerprint(params))
    numbers = [rng.random(), rng.random() * 100, 0, 0, -1e308, 1e308, 5e-324, math.nan, math.inf]
    state = rng.choice(["succeeded", "succeeded", "succeeded", "stopped", "infeasible", "failed"])
    return state, {name: rng.choice(numbers) for name in ("score", "size") if rng.random() < 0.9}


def search(spec, trials, run=anything, *, batch=1, in_flight=3, restart=False):
    """With `restart`, each batch comes from a new sampler and a history that is built anew.

    A baseline is the first trial, as in a job.
    """
    history, sampler, proposals, events = History(), sampler_for(spec), [], []
    if spec.baseline is not None:
        history.start(0, spec.baseline)
        proposals, events = [spec.baseline], [(History.start, 0, spec.baseline)]
    while len(proposals) < trials:
        if restart:
            history, sampler = History(), sampler_for(spec)
            for event, *details in events:
                event(history, *details)
        fresh = sampler.propose(history, batch)
        assert len(fresh) <= batch
        news = [(History.start, len(proposals) + i, params) for i, params in enumerate(fresh)]
        proposals += fresh
        news += [
            (History.end, i, *run(proposals[i]))
            for i in range(len(history.results), len(proposals) - in_flight)
        ]
        for event, *details in news:
            event(history, *details)
        events += news
        if len(fresh) < batch:
            break
    return proposals


def assert_valid_and_distinct(spec, proposals):
    assert len(set(map(fingerprint, proposals))) == len(proposals)
    assert all(json.dumps(spec.space.architecture(params)) == json.dumps(params) for params in proposals)


@every_algorithm
@settings(max_examples=25)
@given(space=spaces, batch=st.sampled_from([5, 31]))
def test_a_sampler_covers_its_space_once_and_then_says_so(algorithm, space, batch):
    spec = job_spec(algorithm=algorithm, space=space, constraints=LIMIT)
    proposals = search(spec, 10_000, batch=batch)
    assert len(proposals) == space.count()
    assert_valid_and_distinct(spec, proposals)


@every_algorithm
def test_proposals_follow_from_the_seed_and_the_history_alone(algorithm):
    spec = job_spec(
        algorithm=algorithm, space=FINITE if algorithm == "grid" else WHOLE_GRAMMAR, constraints=LIMIT
    )
    proposals = search(spec, 48, batch=3)
    assert_valid_and_distinct(spec, proposals)
    assert search(spec, 48, batch=3, restart=True) == proposals
    assert (search(spec.model_copy(update={"seed": -(10**30)}), 48, batch=3) == proposals) == (
        algorithm == "grid"
    )


@every_algorithm
def test_dropped_proposals_leave_no_trace_and_earlier_results_are_not_repeated(algorithm):
    spec = job_spec(algorithm=algorithm, size=40)
    history = History([({"x": x}, "succeeded", {"score": x}, x < 30) for x in range(40)])
    sampler = sampler_for(spec)
    first = sampler.propose(history, 4)
    assert sorted(params["x"] for params in sampler.propose(history, 11)) == list(range(30, 40))
    assert sampler.propose(history, 4) == first
    assert sampler.propose(history, 0) == []


@pytest.mark.parametrize("algorithm", [*LEARNERS, "random"])
@pytest.mark.parametrize(
    ("node", "count"),
    [
        ({"type": "float", "low": 1, "high": 1 + 2**-52}, 2),
        ({"type": "float", "low": -1.7e308, "high": 1.7e308}, 30),
        ({"type": "float", "low": 5e-324, "high": 1.7e308, "log": True}, 30),
        ({"type": "float", "low": 1e-300, "high": 1e10, "step": 1e9, "log": True}, 10),
        ({"type": "float", "low": -1e308, "high": 1e308, "step": 1e300}, 30),
        ({"type": "int", "low": 1 - 2**53, "high": 2**53 - 1}, 30),
        ({"type": "int", "low": 1, "high": 2**53 - 1, "log": True}, 30),
        ({"type": "repeat", "min": 0, "max": 200, "of": [True, False]}, 30),
        ({"type": "subset", "values": list(range(100)), "size": 3}, 30),
        ([f"label {i}" for i in range(500)], 30),
        ([1, 2.5, 10**400], 3),
        (["alone"], 1),
    ],
)
def test_extreme_decisions(algorithm, node, count):
    spec = job_spec(algorithm=algorithm, space={"x": node})
    proposals = search(spec, 30, batch=5)
    assert len(proposals) == count
    assert_valid_and_distinct(spec, proposals)


@every_learner
@pytest.mark.parametrize(
    "result", [("failed", {}), ("succeeded", {"score": 1, "size": 1}), ("infeasible", {"size": 99})]
)
def test_results_that_are_all_alike_do_not_stop_the_search(algorithm, result):
    spec = job_spec(algorithm=algorithm, space=WHOLE_GRAMMAR, constraints=LIMIT)
    assert len(search(spec, 40, lambda params: result, batch=4)) == 40


@every_learner
def test_a_long_history_and_many_trials_in_flight(algorithm):
    spec = job_spec(algorithm=algorithm, space=WHOLE_GRAMMAR, constraints=LIMIT)
    proposals = search(spec, 1500, batch=500, in_flight=200)
    assert len(proposals) == 1500
    assert_valid_and_distinct(spec, proposals)


def test_random_and_grid_do_not_depend_on_how_they_are_batched():
    for algorithm in ("random", "grid"):
        spec = job_spec(algorithm=algorithm, space=FINITE)
        assert search(spec, 60, batch=4) == search(spec, 60, batch=15)


def test_grid_goes_in_declared_order():
    proposals = search(job_spec(space={"a": [2, 1], "b": ["x", "y"]}), 9)
    assert [(params["a"], params["b"]) for params in proposals] == [(2, "x"), (2, "y"), (1, "x"), (1, "y")]


def merit(params):
    """Of the whole grammar: about -7 for a random architecture, and 0 at best."""
    blocks = [block["op"] for block in params["blocks"]]
    return -(
        abs(math.log10(params["lr"]) + 2)
        + abs(params["head"] - 192) / 64
        + (params["activation"] != "gelu")
        + len({1, 3} - set(params["taps"]))
        + 4
        - sum(block.get("kernel") == 5 for block in blocks)
    )


@every_learner
@pytest.mark.parametrize(("goal", "sign"), [("maximize", 1), ("minimize", -1)])
def test_a_learner_climbs_the_whole_grammar_despite_noise(algorithm, goal, sign):
    def run(params):
        return "succeeded", {"score": sign * (merit(params) + Random(fingerprint(params)).gauss(0, 0.2))}

    spec = job_spec(algorithm=algorithm, space=WHOLE_GRAMMAR, metric={"name": "score", "goal": goal})
    trials, floor = (60, -2.5) if algorithm == "bayes" else (160, -4)
    assert mean(map(merit, search(spec, trials, run)[-20:])) > floor


def count_of(params, value):
    return list(params.values()).count(value)


@every_learner
@pytest.mark.parametrize("state", ["failed", "infeasible"])
def test_a_learner_keeps_out_of_a_region_that_gives_no_value(algorithm, state):
    def is_bad(params):  # 44% of the space, and where the trend points
        return "a" in (params["edge0"], params["edge1"])

    def run(params):
        return (state, {}) if is_bad(params) else ("succeeded", {"score": count_of(params, "a")})

    searches = [search(job_spec(algorithm=algorithm, space=CELL, seed=seed), 120, run) for seed in range(3)]
    assert mean(is_bad(params) for proposals in searches for params in proposals[60:]) < 0.25


@pytest.mark.parametrize("trains", [True, False])
@pytest.mark.parametrize(("limit", "sign"), [({"max": 30}, 1), ({"min": -30}, -1)])
def test_bayes_goes_up_to_a_limit_and_seldom_past_it(trains, limit, sign):
    def run(params):
        size = sum(params.values())
        score = {"score": size + params["x0"]} if trains or size <= 30 else {}
        return "succeeded" if size <= 30 else "infeasible", {"size": sign * size, **score}

    space = {f"x{i}": {"type": "int", "low": 1, "high": 16} for i in range(6)}  # 3% of it is feasible
    spec = job_spec(algorithm="bayes", space=space, constraints=[{"metric": "size", **limit}])
    proposals = search(spec, 60, run)
    feasible = [params for params in proposals[20:] if sum(params.values()) <= 30]
    assert len(feasible) > 20
    assert max(sum(params.values()) + params["x0"] for params in feasible) == 46


def test_bayes_does_not_send_trials_in_flight_to_one_spot():
    spec = job_spec(algorithm="bayes", space={name: {"type": "float", "low": 0, "high": 1} for name in "xy"})
    corners = [(0.1, 0.1), (0.9, 0.2), (0.2, 0.8), (0.8, 0.9), (0.5, 0.5)]
    history = History([({"x": x, "y": y}, "succeeded", {"score": x * y}) for x, y in corners])
    sampler = sampler_for(spec)
    batch = sampler.propose(history, 4)
    for trial in range(4):
        history.start(trial, sampler.propose(history, 1)[0])
    for proposals in (batch, list(history.pending.values())):
        points = [tuple(params.values()) for params in proposals]
        assert min(math.dist(one, other) for one in points for other in points if one is not other) > 0.03


def test_bayes_leaves_a_peak_that_it_has_exhausted():
    def run(params):  # a broad hill of a's, and a narrow, higher one that only starts at three d's
        return "succeeded", {"score": max(count_of(params, "a"), 3 * count_of(params, "d") - 8)}

    spec, rng = job_spec(algorithm="bayes", space=CELL), Random(0)
    trapped = {
        fingerprint(p): p for p in ({name: rng.choice("aaaaaabcd") for name in CELL} for _ in range(60))
    }
    history = History([(params, *run(params)) for params in [dict.fromkeys(CELL, "a"), *trapped.values()]])
    sampler = sampler_for(spec)
    assert max(result.metrics["score"] for result in history.results) == 8
    for trial in range(150):
        history.start(trial, params := sampler.propose(history, 1)[0])
        history.end(trial, *run(params))
    assert max(result.metrics["score"] for result in history.results) == 16


COST = [{"name": "size", "goal": "minimize"}]


@every_algorithm
@pytest.mark.parametrize(
    "more", [[], [{"name": name, "goal": "maximize"} for name in "bc"]], ids=["two", "four"]
)
def test_several_objectives_take_any_results_and_survive_a_restart(algorithm, more):
    def run(params):
        state, metrics = anything(params)
        return state, metrics | {"b": len(str(params)), "c": -metrics.get("size", 0)}

    spec = job_spec(algorithm=algorithm, space=FINITE, objectives=COST + more, constraints=LIMIT)
    proposals = search(spec, 45, run, batch=3)
    assert_valid_and_distinct(spec, proposals)
    assert search(spec, 45, run, batch=3, restart=True) == proposals


@every_learner
def test_a_learner_finds_more_of_the_front_than_random_search_in_any_units(algorithm):
    def found(algorithm, unit=1):
        def run(params):
            count = list(params.values()).count  # `a` trades size for score, `b` is neutral, the others harm
            return "succeeded", {
                "score": unit * (count("a") - count("c")),
                "size": (1 + count("a") + count("d")) / unit,
            }

        proposals = search(job_spec(algorithm=algorithm, space=CELL, objectives=COST), 150, run, batch=4)
        return sum(set(params.values()) <= {"a", "b"} for params in proposals)

    assert found(algorithm) > 5 + found("random")
    assert found(algorithm, unit=2.0**20) > 5 + found("random")


@every_learner
def test_results_of_a_measure_stage_give_the_same_proposals_after_a_restart(algorithm):
    spec = job_spec(
        algorithm=algorithm, space=CELL, constraints=LIMIT, measure={"job": {"command": ["true"]}}
    )
    history, sampler = History(), sampler_for(spec)
    for trial in range(40):
        [params] = sampler.propose(history, 1)
        assert trial % 8 or sampler_for(spec).propose(history, 1) == [params]
        size = 25 * list(params.values()).count("a")
        history.start(trial, params)
        history.end(trial, "infeasible" if size > 50 else MEASURED, {"size": size})
        if size <= 50:
            assert history.pending == {trial: params}
            history.end(trial, "succeeded", {"size": size, "score": size + Random(trial).random()})


SMALL = {"x": {"type": "int", "low": 1, "high": 6}, "op": ["a", "b", "c"], "deep": {"on": [True, False]}}
INSIDE = {"x": 6, "op": "a", "deep": {"on": True}}
OUTSIDE = [
    {},
    {"x": 2},
    INSIDE | {"x": 7},
    INSIDE | {"x": 2.5},
    INSIDE | {"x": 10**400},
    INSIDE | {"op": "z"},
    INSIDE | {"seed": 1},
    INSIDE | {"deep": {"on": 1}},
    {"x": "three", "op": None, "deep": [1]},
]


@every_algorithm
@pytest.mark.parametrize("baseline", [INSIDE, *OUTSIDE], ids=lambda each: str(each)[:50])
@pytest.mark.parametrize("in_flight", [0, 99], ids=["ended", "pending"])
def test_the_whole_space_is_covered_beside_any_baseline(algorithm, baseline, in_flight):
    spec = job_spec(algorithm=algorithm, space=SMALL, baseline=baseline, constraints=LIMIT)
    first, *proposals = search(spec, 99, batch=5, in_flight=in_flight)
    assert first == baseline and len(proposals) == 36 - (baseline is INSIDE)
    assert_valid_and_distinct(spec, proposals)


@every_algorithm
@settings(max_examples=25)
@given(space=spaces, other=spaces, seed=st.integers(0, 99))
def test_an_architecture_of_any_other_space_can_be_the_baseline(algorithm, space, other, seed):
    spec = job_spec(algorithm=algorithm, space=space, baseline=other.sample(Random(seed)))
    first, *proposals = search(spec, 10_000, batch=31)
    assert_valid_and_distinct(spec, proposals)
    assert {fingerprint(space.at(index)) for index in range(space.count())} <= {
        fingerprint(params) for params in [first, *proposals]
    }


@every_algorithm
@pytest.mark.parametrize("baseline", [{}, {"lr": 5, "blocks": [{}, {"op": {"kind": "conv"}}], "taps": [1]}])
def test_proposals_beside_a_baseline_survive_a_restart(algorithm, baseline):
    spec = job_spec(algorithm=algorithm, space=FINITE, baseline=baseline, constraints=LIMIT)
    assert search(spec, 30, batch=3, restart=True) == search(spec, 30, batch=3)


@pytest.mark.parametrize("algorithm", ["random", "grid"])
def test_random_and_grid_ignore_a_baseline(algorithm):
    plain = job_spec(algorithm=algorithm, space=SMALL)
    assert search(job_spec(algorithm=algorithm, space=SMALL, baseline={"x": 2}), 99)[1:] == search(plain, 99)
