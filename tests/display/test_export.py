"""Trials as CSV, and job files as a JSON Schema."""

import csv
import io
import json

import jsonschema
import pytest
from ruamel.yaml import YAML

from nasq.spec.fields import INTERNAL_KEYS
from nasq.spec.schema import job_schema
from tests.docs.test_manual import blocks
from tests.harness import ROOT, command, job_spec
from tests.spec.test_job import JOB
from tests.support.spaces import WHOLE_GRAMMAR

pytestmark = pytest.mark.system


def test_csv_keeps_numbers_as_numbers_and_text_as_text(ready):
    names = ["=1+1", " @x", "-größe", 'a;"b",\nc']
    space = {"name": names, "block": {"shift": [-1.5], "on": [True], "taps": [[]]}}
    job = ready.run(job_spec(4, job=command("echo", "-2", metric_patterns={"score": "(.+)"}), space=space))
    raw = ready.nasq("show", job.id, "--csv").out(encoding="utf-8")
    assert raw.startswith('\ufeff"id","stage","state","value"')
    rows = list(csv.DictReader(io.StringIO(raw[1:]), quoting=csv.QUOTE_NONNUMERIC))
    assert [row["params.name"] for row in rows] == ["'=1+1", "' @x", "'-größe", names[3]]
    shown = [
        "id",
        "value",
        "metrics.score",
        "params.block.shift",
        "params.block.on",
        "params.block.taps",
        "round",
    ]
    assert [rows[0][name] for name in shown] == [1, -2, -2, -1.5, "true", "[]", ""]
    assert ready.nasq("show", job.id, "--csv", "--state", "failed").out().count("\n") == 1


def test_the_schema_takes_the_examples_and_the_short_forms(machine):
    schema = json.loads(machine.nasq("schema").out())
    jsonschema.Draft202012Validator.check_schema(schema)
    texts = [path.read_text() for path in (ROOT / "examples").rglob("*.yaml")] + blocks(
        "docs/job-files.md", "yaml"
    )[:1]
    for text in [*texts, JOB.replace("  job: &", "  search_trial_job_spec: &").replace("2024-01-01", "x")]:
        jsonschema.validate(YAML(typ="safe", pure=True).load(text), schema)
    internal = {"pilot": True, "submitter": True, "search": {"job": set(INTERNAL_KEYS)}}
    whole = job_spec(space=WHOLE_GRAMMAR, algorithm="bayes").model_dump(mode="json", exclude=internal)
    jsonschema.validate(whole, schema)


@pytest.mark.parametrize(
    "change",
    [{"sead": 1}, {"algorithm": "best"}, {"space": {"x": 3}}, {"space": {"x": {"type": "int", "low": 1}}}],
)
def test_the_schema_refuses_mistakes(change):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(job_spec().model_dump(mode="json") | change, job_schema())
