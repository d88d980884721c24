"""`nasq init --export`, from an installed wheel to the downloaded file in nothing but its runtime.

The latencies agree only on a machine that does nothing else.
"""

import json
import re
import sys

import pytest

from nasq.runtime.export_formats import FORMATS
from tests.harness import tool_python

pytestmark = pytest.mark.timeout(3600)


@pytest.mark.parametrize(
    ("framework", "format"), [("keras", "litert-int8"), ("keras", "onnx"), ("torch", "onnx")]
)
def test_each_trained_file_has_the_reported_accuracy_size_and_latency(machine, wheel, framework, format):
    machine.env["PYTHONPATH"] = str(wheel)
    source = machine.nasq("-c", "import nasq; print(nasq.__file__)", program=[sys.executable]).out()
    assert str(wheel) in source
    machine.nasq("init", "mobile", "mine", "--framework", framework, "--export", format)
    run = machine.start("run", "mine/job.yaml", "--json", f"--python=pytorch={tool_python('pytorch')}")
    assert run.wait(3000) == 0, run.err()
    job = json.loads(run.out())
    trials = job["measure_trials"] + job["search_trials"] + job["train_trials"]
    assert {trial["state"] for trial in trials} == {"succeeded"}
    assert job["train_trials"]

    device = {"program": [tool_python(f"only-{FORMATS[format].runtime}")], "env": {"PYTHONPATH": None}}
    ratios = []
    for trial in job["train_trials"]:
        machine.nasq("download", "mobile", "winner", "--trial", trial["id"])
        said = machine.nasq("mine/predict.py", "winner", "validation", **device).out()
        accuracy, size, latency = map(float, re.findall(r": (\S+)", said))
        reported = [trial["metrics"][name] for name in ("val_accuracy", "bytes", "latency_ms")]
        print(f"\n{framework}, {format}: reported {reported}, and found {[accuracy, size, latency]}")
        assert [accuracy, size] == pytest.approx(reported[:2], abs=0.0001)
        ratios.append(latency / reported[2])
    assert max(trial["value"] for trial in job["train_trials"]) > 0.6  # guessing gets a sixth
    assert all(1 / 1.5 <= ratio <= 1.5 for ratio in ratios), ratios
