"""Parameters as command-line words, read back by the real argparse and the real Hydra."""

import argparse
import json

import hydra
import pytest
from hydra.core.config_store import ConfigStore
from hypothesis import example, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from nasq.checks.mistakes import likely_mistakes
from nasq.launchers.flags import UnsendableError
from nasq.launchers.placeholders import filled_command
from nasq.spec.space import Space
from nasq.spec.trial import TrialJobSpec
from tests.harness import command, job_spec

AWKWARD = [*"\\'\"${}[]=,:@-+~*?#() \t\n.0e", "${", "${a}", "--", "???", "null", "True", "1e3", "é"]
TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.lists(
    st.sampled_from(AWKWARD)
).map("".join)
NUMBERS = st.integers() | st.floats(allow_nan=False, allow_infinity=False)
PLAIN = TEXT | NUMBERS | st.booleans() | st.none()
NESTED = st.recursive(
    PLAIN, lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["a", "b_c"]), inner), max_leaves=6
)
OPT = {"type": "branch", "options": {"sgd": {"momentum": [0.9]}, "adam": {}}}


def words(flags, params, *start, space=None):
    job = TrialJobSpec(command=["train", *start], flags=flags)
    space = Space.model_validate(
        space or {name: {"type": "choice", "values": [each]} for name, each in params.items()}
    )
    return filled_command(job, params, space, {"nasq.seed": "7"})[1:]


def through_argparse(value, **how):
    parser = argparse.ArgumentParser(fromfile_prefix_chars="@" if "nargs" not in how else None)
    parser.add_argument("--value", **how)
    parser.add_argument("--after")
    parsed = parser.parse_args(words("argparse", {"value": value, "after": "x"}))
    assert parsed.after == "x"
    return parsed.value


def is_same(one, other):
    return json.dumps(one) == json.dumps(other)  # which tells 1, 1.0 and true apart


@settings(max_examples=300)
@given(TEXT | NUMBERS)
@example("-x")
@example(-1e-5)
@example("")
def test_argparse_reads_back_a_number_or_any_text(value):
    if value == "--":
        with pytest.raises(UnsendableError, match="value: argparse takes"):
            through_argparse(value)
    else:
        assert is_same(through_argparse(value, type=type(value)), value)


@settings(max_examples=200)
@given(st.lists(TEXT) | st.lists(st.integers()) | st.lists(st.floats(allow_nan=False, allow_infinity=False)))
@example([-1e-300, -1e300, -0.0])
def test_argparse_reads_back_a_list_or_it_is_refused(values):
    try:
        found = through_argparse(values, nargs="*", type=type(values[0]) if values else str)
    except UnsendableError:
        assert any(isinstance(each, str) and each.startswith("-") for each in values)
    else:
        assert found == values


@given(st.lists(st.lists(PLAIN) | st.dictionaries(TEXT, PLAIN), min_size=1))
def test_argparse_reads_back_any_other_list_as_json(value):
    assert is_same(through_argparse(value, type=json.loads), value)


@pytest.fixture(scope="module")
def compose():
    ConfigStore.instance().store("flags", {"value": None, "after": None})
    with hydra.initialize(version_base=None):
        yield lambda overrides: OmegaConf.to_container(hydra.compose("flags", overrides), resolve=True)


def has_missing_value(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return value == "???" or any(map(has_missing_value, inner))


@settings(max_examples=60)
@given(value=st.lists(TEXT, min_size=3) | NESTED)
@example(
    value=[
        "\\${a}",
        "${a}\\",
        "it's",
        "\\'",
        "a b",
        "1",
        "",
        "???x",
        "\\???",
        "${oc.env:HOME}",
        "\n",
        "inf",
        "~a",
    ]
)
@example(value=[1e-5, 1e22, -0.0, 10**30, None, True])
def test_hydra_reads_back_any_value(compose, value):
    try:
        overrides = words("hydra", {"value": value, "after": "x"})
    except UnsendableError:
        assert has_missing_value(value)
    else:
        assert is_same(compose(overrides), {"value": value, "after": "x"})


@pytest.mark.parametrize(
    ("value", "for_argparse", "for_hydra"),
    [
        (0.01, "--a 0.01", "a=0.01"),
        (True, "--a", "a=true"),
        (False, "", "a=false"),
        (None, "", "a=null"),
        ([8, 16], "--a 8 16", "a=[8,16]"),
    ],
)
def test_each_kind_of_value_has_its_usual_form(value, for_argparse, for_hydra):
    assert [" ".join(words(flags, {"a": value})) for flags in ("argparse", "hydra")] == [
        for_argparse,
        for_hydra,
    ]


def test_a_branch_gives_its_option_and_a_named_or_inactive_parameter_is_not_appended():
    space, sgd, adam = {"opt": OPT, "lr": [1]}, {"kind": "sgd", "momentum": 0.9}, {"kind": "adam"}
    assert words("hydra", {"opt": sgd, "lr": 1}, space=space) == ["opt=sgd", "opt.momentum=0.9", "lr=1"]
    start = ["--beta", "{opt.momentum}", "--rate={lr}", "--seed", "{nasq.seed}"]
    assert (
        " ".join(words("argparse", {"opt": sgd, "lr": 1}, *start, space=space))
        == "--beta 0.9 --rate=1 --seed 7 --opt sgd"
    )
    assert (
        " ".join(words("argparse", {"opt": adam, "lr": 1}, *start, space=space))
        == "--rate=1 --seed 7 --opt adam"
    )


@pytest.mark.parametrize(
    ("block", "warning"),
    [
        (command("a", "{hiden}"), "{hiden} names no parameter, so it stays as it is; did you mean 'hidden'?"),
        (command("a", "{nasq.outputdir}"), "did you mean 'nasq.output_dir'?"),
        (command("a", "{opt.momentum}"), "`flags` would drop it"),
        (command("a", env={"A": "{hidden}"}), "only `command` has placeholders"),
        (command("python", "own_scrip.py"), "has no own_scrip.py; did you mean 'own_script.py'?"),
        (command("own_script.py", metric_patterns={"score": "(1)"}), "seems to get none of the parameters"),
        (command("a", flags="hydra"), "flags: größe: Hydra's names"),
        (command("a", "{opt.momentum}", '{"a": 1}', "${HOME}", "x{2}", flags="argparse"), None),
    ],
)
def test_a_placeholder_or_a_flag_that_cannot_work_is_warned_of(block, warning):
    found = set(likely_mistakes(job_spec(job=block, space={"hidden": [1], "opt": OPT, "größe": [1]})))
    assert [warning in each for each in found] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("decision", "advice"),
    [
        (
            {"type": "float", "low": 1e-4, "high": 0.1, "log": True, "step": 10},
            "the 4 values: [0.0001, 0.001, 0.01, 0.1]",
        ),
        ({"type": "float", "low": 0, "high": 0.5, "step": 5}, "make the step smaller"),
        (
            {"type": "repeat", "min": 1, "max": 2, "of": {"type": "int", "low": 8, "high": 16, "step": 32}},
            "space.a.of: has only",
        ),
        ({"type": "int", "low": 32, "high": 512, "log": True, "step": 2}, "space.a: step 2 is added"),
    ],
)
def test_a_step_that_was_meant_as_a_factor_is_warned_of(decision, advice):
    [warning] = likely_mistakes(job_spec(space={"a": decision}))
    assert advice in warning
