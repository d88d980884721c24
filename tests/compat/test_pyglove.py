"""PyGlove's spaces, checked against PyGlove itself."""

import json
from random import Random

import pyglove as pg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

import nasq
from nasq.compat.pyglove import nas_params
from nasq.spec.space import Space
from tests.support.foreign import GENO, samples, saved

pytestmark = pytest.mark.system

LITERALS = [0, 1, 1.0, 1e-5, True, None, "relu", "no", "1", "0/2", "it's", "größe", (3, 3)]
NAMES = ["a", "kind", "type", "values", "low", "x/y%2F", "{b}", "two words"]


def choices(inner):
    def many(candidates, picks, distinct, in_order):
        return pg.manyof(min(picks, len(candidates)), candidates, distinct=distinct, sorted=in_order)

    candidates = st.lists(inner, min_size=2, max_size=3)
    return st.one_of(
        candidates.map(pg.oneof),
        st.builds(many, candidates, st.integers(2, 3), st.booleans(), st.booleans()),
        st.dictionaries(st.sampled_from(NAMES), inner, min_size=1, max_size=2).map(pg.Dict),
        candidates.map(pg.List),
    )


values = st.recursive(st.sampled_from(LITERALS), choices, max_leaves=7)


def imported(file):
    return Space(YAML(typ="safe", pure=True).load(nasq.import_job(file).text)["space"])


def decoded(spec, space, params):
    return pg.DNA.from_parameters(
        json.loads(json.dumps(nas_params(space, params))), spec, use_literal_values=False
    )


@settings(max_examples=25)
@given(choices(values).map(pg.dna_spec).filter(lambda spec: 1 < spec.space_size <= 30))
def test_each_architecture_is_a_different_one_of_pygloves(tmp_path_factory, spec):
    space = imported(
        saved(
            spec.to_json(hide_default_values=True, compact=False), tmp_path_factory.mktemp("space") / "a.json"
        )
    )
    assert space.count() == spec.space_size
    found = {tuple(decoded(spec, space, space.at(index)).to_numbers()) for index in range(space.count())}
    assert found == {tuple(dna.to_numbers()) for dna in spec.iter_dna()}


def test_a_trainer_materializes_what_it_is_given():
    model = pg.Dict(
        width=pg.oneof([16, 32]),
        block=pg.oneof(["skip", pg.Dict(k=pg.oneof(["a", "b"]))]),
        order=pg.permutate([1, 2, 3]),
        rate=pg.floatv(0.1, 0.5),
    )
    space = imported(saved(pg.dna_spec(model).to_json(hide_default_values=True, compact=False)))
    block = {"kind": list(space.root["block"].options)[1], "k": "b"}
    given = nas_params(
        space, space.architecture({"width": 32, "block": block, "order": [3, 1, 2], "rate": 0.25})
    )
    assert (given["width"], given["block[=1/2].k"], given["order[0]"]) == ("1/2 (32)", "1/2 ('b')", "2/3 (3)")
    assert pg.materialize(model, given) == {
        "width": 32,
        "block": {"k": "b"},
        "order": [3, 1, 2],
        "rate": 0.25,
    }


def test_googles_spaces_have_pygloves_sizes_and_pyglove_decodes_their_samples():
    files = samples("vertex/*.dnaspec.json")
    assert len(files) == 20
    for file in files:
        spec, space, rng = pg.from_json_str(file.read_text()), imported(file), Random(0)
        assert (space.count(), nasq.import_job(file).notes) == (spec.space_size, []), file
        for _ in range(10):
            params = space.sample(rng)
            assert decoded(spec, space, params).parameters(use_literal_values=True) == nas_params(
                space, params
            )


@pytest.mark.parametrize(
    ("element", "message"),
    [
        (
            {"_type": GENO + "CustomDecisionPoint"},
            "elements.0._type: a CustomDecisionPoint cannot be searched",
        ),
        ({"_type": GENO + "Choices"}, "elements.0.candidates: is missing"),
        ({"_type": GENO + "Float", "min_value": "0,5", "max_value": 1}, "min_value: '0,5' has a comma"),
        (
            {
                "_type": "Choices",
                "candidates": [{"_type": "Template"}] * 30,
                "num_choices": 12,
                "distinct": False,
                "sorted": True,
            },
            "larger than 10,000 decisions",
        ),
    ],
)
def test_a_space_that_cannot_be_searched_is_refused(element, message):
    with pytest.raises(nasq.InputError, match=message):
        nasq.import_job(saved({"_type": GENO + "Template", "elements": [element]}))
