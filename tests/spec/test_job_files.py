"""However a job file was saved, it reads the same or is refused."""

import io
import json
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from nasq import InputError, NasJobSpec
from nasq.worker.attempt.capture.printed import LineBuffer
from tests.harness import job_spec
from tests.spec.test_job import BOMB, JOB, read
from tests.support.reports import reader
from tests.support.spaces import spaces

ENCODINGS = st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
TEXT = st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0"), min_size=1, max_size=8)


@given(
    spaces,
    TEXT,
    ENCODINGS,
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["yaml", "json", "escaped.json"]),
)
def test_a_job_survives_being_saved(tmp_path_factory, space, name, encoding, newline, kind):
    spec = job_spec(
        space=space, name="größe" if kind == "yaml" else name, args={"text": "1e-3", "number": 1e-3}
    )
    fields, text = spec.model_dump(mode="json"), io.StringIO()
    if kind == "yaml":
        yaml = YAML(typ="safe", pure=True)
        yaml.sort_base_mapping_type_on_output = False
        yaml.dump(fields, text)
    else:
        json.dump(fields, text, indent=1, separators=(",", "\n:"), ensure_ascii=kind != "json")
    file = tmp_path_factory.mktemp("größe und mehr") / f"my job.{kind}"
    file.write_bytes(text.getvalue().replace("\n", newline).encode(encoding))
    assert NasJobSpec.from_file(file).model_dump_json() == spec.model_dump_json()


@given(st.integers(0, len(JOB)), st.integers(0, 5), st.text("[]{}:,&*!|>'\"%@`-? \t\n#\\0x", max_size=3))
def test_a_damaged_file_gives_no_traceback(tmp_path_factory, at, cut, inserted):
    file = tmp_path_factory.mktemp("job") / "job.yaml"
    file.write_bytes((JOB[:at] + inserted + JOB[at + cut :]).encode())
    try:
        spec = NasJobSpec.from_file(file)
    except InputError as error:
        assert str(error).startswith(str(file))
    else:
        assert NasJobSpec.checked(spec) == spec


@pytest.mark.parametrize(
    "decision",
    [
        "[0,1, 2,5]",
        "[0,001]",
        "[0.5, 1,5e-3]",
        "{type: float, low: 0,5, high: 1}",
        "{type: float, low: 0, high: 1,5}",
        "\n    - 0,5",
    ],
)
def test_a_decimal_comma_is_named(tmp_path, decision):
    with pytest.raises(InputError, match=r"job.yaml:\d: space.answer\S*: \d,\d\S* has a comma"):
        read(tmp_path, JOB.replace("[no, 2024-01-01]", decision))


@pytest.mark.parametrize(
    ("decision", "values"),
    [
        ("[1,2,3]", [1, 2, 3]),
        ("[1,2,\n    3,4]", [1, 2, 3, 4]),
        ("[[3,3], [5,5]]", [[3, 3], [5, 5]]),
        ("['0,1']", ["0,1"]),
    ],
)
def test_other_commas_are_left_alone(tmp_path, decision, values):
    assert read(tmp_path, JOB.replace("[no, 2024-01-01]", decision)).space.root["answer"].values == values


HUGE = {
    "deep.yaml": ("a: " + "[" * 400_000 + "]" * 400_000, "nested more than 64"),
    "deep.json": ('{"a":' * 150_000 + "1" + "}" * 150_000, "nested more than 64"),
    "deep at the end.yaml": ("a: [" + "1, " * 90_000 + "[" * 99 + "]" * 100, "nested more than 64"),
    "dashes.yaml": ("a:\n" + "- " * 400_000, "nested more than 64"),
    "long.yaml": ("a: [" + "1," * 490_000 + "]", "more than 100,000 values"),
    "emoji.json": (json.dumps({"name": "🚀", "a": [1] * 150_000}), "more than 100,000 values"),
    "aliases.yaml": (BOMB, "more than 100,000 values"),
    "text.yaml": (f"a: &a {'x' * 500_000}\nb: [{'*a, ' * 90_000}]", "more than 10,000,000 characters"),
    "large.yaml": ("#" * 5_000_000, "larger than 1,000,000 bytes"),
}


@pytest.mark.parametrize("name", HUGE)
def test_a_file_past_a_limit_is_refused_in_little_memory(machine, name):
    (machine.folder / name).write_text(HUGE[name][0])
    capped = ["sh", "-c", 'ulimit -v 1000000 && exec "$@"', "sh", sys.executable, "-m", "nasq"]
    assert HUGE[name][1] in machine.nasq("check", name, program=capped, status=2).err()


@given(
    st.lists(st.tuples(st.integers(0, 3), st.floats(allow_nan=False), st.booleans()), min_size=1),
    st.integers(1, 40),
)
def test_metric_lines_may_come_in_pieces_again_and_as_strings(reports, piece):
    lines = [
        json.dumps({"step": step, "größe": str(value) if quoted else value}, ensure_ascii=False)
        for step, value, quoted in reports
    ]
    data, buffer, metrics = (
        "\r\n".join(lines).encode("utf-8-sig"),
        LineBuffer(),
        reader("größe"),
    )
    for line in [
        line for at in range(0, len(data), piece) for line in buffer.feed(data[at : at + piece])
    ] + buffer.flush():
        metrics.read_report(line)
    assert (metrics.value, metrics.complaints) == (reports[-1][1], [])
    assert metrics.reports.points() == {(step, "größe"): value for step, value, _ in reports}
