"""Which decisions matter."""

from random import Random

import pytest

from nasq.analysis.importance import importances
from nasq.samplers.base import History
from nasq.samplers.registry import sampler_for
from tests.harness import job_spec

UNIT = {"type": "float", "low": 0, "high": 1}


def results_of(space, score, count, algorithm="random"):
    spec, noise = job_spec(space=space, algorithm=algorithm), Random(0)
    tried = sampler_for(spec).propose(History(), count)
    return spec.space, [(params, score(params) + noise.gauss(0, 0.02)) for params in tried]


def test_it_finds_the_decisions_that_count_and_not_one_that_follows_them():
    op = {"type": "branch", "options": {"pool": {}, "conv": {"size": [3, 5]}}}
    idle = {"type": "repeat", "max": 3, "of": list("abc")}
    space, results = results_of(
        {"lr": UNIT, "op": op, "follower": [False, True], "idle": idle},
        lambda params: params["lr"] + 0.3 * (params["op"]["kind"] == "pool"),
        400,
    )
    for params, _ in results[80:]:
        params["follower"] = params["lr"] < 0.4
    first, second, *rest = importances(space, results)
    assert (first.decision, second.decision, second.best) == ("lr", "op.kind", "conv")
    assert float(first.best.split()[-1]) < 0.3
    assert first.share > second.share > 0.1 > 0.01 > sum(each.share for each in rest)
    for too_little in ([], results[:9], [(params, 1) for params, _ in results]):
        assert importances(space, too_little) == []


@pytest.mark.parametrize(
    ("decision", "score", "name", "best"),
    [
        ([None, {"name": "cosine"}], lambda x: x is None, "x", '{"name": "cosine"}'),
        (["auto", [64, 64]], lambda x: x == "auto", "x", "[64, 64]"),
        (list(range(100_000, 100_010)), lambda x: x, "x", "100000 to 100001"),
        ([10**400 + n for n in range(10)], lambda x: -(x % 10), "x", f"{10**400 + 8} to {10**400 + 9}"),
        ([0.99990 + n / 10**6 for n in range(10)], lambda x: x * 10**6, "x", "0.9999 to 0.999901"),
        ([None, *range(10)], lambda x: 20 if x is None else x, "x", "0 to 1"),
        ({"type": "subset", "values": [1, 2, 3, 4], "size": 2}, lambda x: 3 not in x, "x has 3", "true"),
    ],
    ids=range(7),
)
def test_any_kind_of_value_is_found_among_more_decisions_than_results(decision, score, name, best):
    space = {**{f"idle{n}": list("abc") for n in range(120)}, "x": decision}
    found = importances(*results_of(space, lambda params: score(params["x"]), 80))[0]
    assert (found.decision, found.best) == (name, best)
    assert found.share > 0.6


def test_a_sample_of_a_large_grid_keeps_its_fastest_decision():
    space = {"slow": {"type": "int", "low": 1, "high": 1100}, "fast": [0, 1]}
    assert importances(*results_of(space, lambda params: params["fast"], 2200, "grid"))[0].decision == "fast"
