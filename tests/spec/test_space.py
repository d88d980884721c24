"""The space grammar."""

import json
from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nasq import InputError
from nasq.spec.space import Space
from nasq.spec.values import fingerprint
from tests.support.spaces import WHOLE_GRAMMAR, spaces

ARCHITECTURE = {
    "activation": "relu",
    "lr": 0.003,
    "head": 64,
    "taps": [0, 2],
    "blocks": [{"op": {"kind": "conv", "kernel": 3, "filters": 16}}, {"op": {"kind": "pool"}}],
}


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
