"""The space grammar and the samplers."""

import json
from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasq import InputError
from nasq.search.samplers import SAMPLERS
from nasq.spec.space import Space
from nasq.spec.values import fingerprint

WHOLE_GRAMMAR = {
    "activation": ["relu", "gelu"],
    "lr": {"type": "float", "low": 1e-4, "high": 1e-1, "log": True},
    "head": {"type": "int", "low": 16, "high": 256, "step": 16},
    "taps": {"type": "subset", "values": [0, 1, 2, 3], "size": 2},
    "blocks": {
        "type": "repeat",
        "min": 1,
        "max": 4,
        "of": {
            "op": {"type": "branch", "options": {"conv": {"kernel": [3, 5], "filters": [16, 32]}, "pool": {}}}
        },
    },
}
ARCHITECTURE = {
    "activation": "relu",
    "lr": 0.003,
    "head": 64,
    "taps": [0, 2],
    "blocks": [{"op": {"kind": "conv", "kernel": 3, "filters": 16}}, {"op": {"kind": "pool"}}],
}

names = st.sampled_from(["a", "b", "größe", "two words"])
values = st.lists(
    st.sampled_from([0, 1, True, "1", None, 2.5, [1], {"k": 1}]), min_size=1, max_size=3, unique_by=repr
)
leaves = st.one_of(
    values,
    st.builds(
        lambda kind, low, span, step, log: {
            "type": kind,
            "low": low,
            "high": low + span,
            "step": step,
            "log": log,
        },
        st.sampled_from(["int", "float"]),
        st.integers(1, 3),
        st.integers(0, 3),
        st.integers(1, 2),
        st.booleans(),
    ),
    st.just({"type": "float", "low": -0.1, "high": 0.2, "step": 0.1}),
    st.builds(
        lambda v, size: {"type": "subset", "values": v, "size": min(size, len(v))}, values, st.integers(0, 2)
    ),
)
nodes = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.dictionaries(names, inner, max_size=2),
        st.builds(
            lambda of, low: {"type": "repeat", "min": low, "max": 2, "of": of}, inner, st.integers(0, 2)
        ),
        st.builds(
            lambda options: {"type": "branch", "options": options},
            st.dictionaries(names, st.dictionaries(names, inner, max_size=1), min_size=1, max_size=2),
        ),
    ),
    max_leaves=4,
)
spaces = st.dictionaries(names, nodes, min_size=1, max_size=2).map(Space).filter(lambda s: s.count() <= 300)


def test_sizes():
    assert Space(WHOLE_GRAMMAR).count() is None
    assert Space({**WHOLE_GRAMMAR, "lr": [0.1]}).count() == 2 * 16 * 6 * (5 + 25 + 125 + 625)


def test_steps_are_counted_in_decimal():
    space = Space({"p": {"type": "float", "low": 0, "high": 0.3, "step": 0.1}})
    assert [space.at(index)["p"] for index in range(space.count())] == [0, 0.1, 0.2, 0.3]
    assert space.architecture({"p": 0.1 + 0.2}) == {"p": 0.3}


def test_log_ranges_are_drawn_evenly_in_the_logarithm_and_reach_both_ends():
    space = Space({"lr": WHOLE_GRAMMAR["lr"], "n": {"type": "int", "low": 1, "high": 7, "log": True}})
    rng = Random(0)
    draws = [space.sample(rng) for _ in range(3000)]
    assert 900 < sum(draw["lr"] < 1e-3 for draw in draws) < 1100
    counts = Counter(draw["n"] for draw in draws)
    assert set(counts) == set(range(1, 8))
    assert 900 < counts[1] < 1100


def test_an_architecture_is_spelt_one_way():
    import numpy as np

    written = {**dict(reversed(ARCHITECTURE.items())), "taps": (2, 0.0), "head": np.int64(64)}
    assert json.dumps(Space(WHOLE_GRAMMAR).architecture(written)) == json.dumps(ARCHITECTURE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"activation": "tanh"}, 'params.activation: "tanh" is not one of ["relu", "gelu"]'),
        ({"lr": 1}, "params.lr: 1 is not between 0.0001 and 0.1"),
        ({"lr": float("nan")}, "params: NaN cannot be sent to a trial; use a finite number"),
        ({"head": 65}, "params.head: 65 is not among 16 to 256 in steps of 16"),
        ({"head": True}, "params.head: expected a number, not true"),
        ({"haed": 64}, "params.haed: not in the space; did you mean 'head'?"),
        ({"taps": [1, 1]}, "params.taps: expected a list of 2 different values, not [1, 1]"),
        ({"blocks": []}, "params.blocks: expected a list of 1 to 4 items, not []"),
        ({"blocks": [{"op": {"kind": "conv", "kernel": 3}}]}, "params.blocks.0.op.filters: is missing"),
        (
            {"blocks": [{"op": {"kind": "pol"}}]},
            "params.blocks.0.op.kind: unknown option 'pol'; did you mean 'pool'?",
        ),
        (
            {"blocks": [{"op": {"kind": "pool", "kernel": 3}}]},
            "params.blocks.0.op.kernel: not in the space; none is expected here",
        ),
    ],
)
def test_an_architecture_outside_the_space_is_refused(change, message):
    with pytest.raises(InputError) as refusal:
        Space(WHOLE_GRAMMAR).architecture(ARCHITECTURE | change, "params")
    assert str(refusal.value) == message


@given(spaces)
def test_a_space_survives_json(space):
    again = Space.model_validate(json.loads(space.model_dump_json()))
    assert again.model_dump_json() == space.model_dump_json()
    assert again.at(again.count() - 1) == space.at(space.count() - 1)


@given(spaces, st.integers())
def test_what_is_sampled_is_among_what_is_counted(space, seed):
    everything = {fingerprint(space.at(index)) for index in range(space.count())}
    assert len(everything) == space.count()
    assert fingerprint(space.sample(Random(seed))) in everything


def drain(make_sampler, batch, most=10_000):
    """Builds the sampler anew for each batch, as after a restart."""
    proposals, seen = [], set()
    while len(proposals) < most:
        fresh = make_sampler().propose(seen, batch)
        proposals += fresh
        seen.update(map(fingerprint, fresh))
        if len(fresh) < batch:
            break
    return proposals


@pytest.mark.parametrize("algorithm", SAMPLERS)
@given(space=spaces)
def test_a_sampler_covers_its_space_once_however_it_is_batched(algorithm, space):
    sampler = SAMPLERS[algorithm](space, 7)
    sampler.propose(set(), 3)  # dropped proposals are not lost
    proposals = drain(lambda: sampler, 50)
    assert len(set(map(fingerprint, proposals))) == len(proposals) == space.count()
    assert all(json.dumps(space.architecture(params)) == json.dumps(params) for params in proposals)
    assert drain(lambda: SAMPLERS[algorithm](space, 7), 31) == proposals


def test_random_depends_on_its_seed_and_ends_in_a_range_with_only_two_floats():
    def first_ten(space, seed):
        return drain(lambda: SAMPLERS["random"](Space(space), seed), 10, most=10)

    assert first_ten(WHOLE_GRAMMAR, 1) == first_ten(WHOLE_GRAMMAR, 1) != first_ten(WHOLE_GRAMMAR, 2)
    assert len(first_ten({"x": {"type": "float", "low": 1, "high": 1 + 2**-52}}, 0)) == 2


def test_grid_goes_in_declared_order():
    proposals = SAMPLERS["grid"](Space({"a": [2, 1], "b": ["x", "y"]}), 0).propose(set(), 9)
    assert [(params["a"], params["b"]) for params in proposals] == [(2, "x"), (2, "y"), (1, "x"), (1, "y")]
