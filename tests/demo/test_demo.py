"""The demo, from a built wheel and with real TensorFlow."""

import json
import re
import subprocess
import sys
import zipfile

import pytest

from tests.harness import ROOT

pytestmark = pytest.mark.system


@pytest.mark.timeout(900)
def test_the_demo_runs_from_the_wheel_and_ends_with_a_good_keras_model(machine, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}"]
    subprocess.run(build, cwd=ROOT, check=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name.split("/")[0] for name in wheel.namelist() if ".dist-info/" not in name} == {"nasq"}
        wheel.extractall(tmp_path / "site")
    machine.env["PYTHONPATH"] = str(tmp_path / "site")

    demo = machine.start("demo")
    assert demo.wait(850) == 0, demo.err()
    assert not machine.processes()
    correct, images = map(int, re.search(r"\((\d+) of (\d+) images that neither", demo.out()).groups())
    assert images == 360
    assert correct / images >= 0.97
    assert "<title>digits · nasq" in (tmp_path / "nasq-demo" / "report.html").read_text()
    assert "Best search trials" in demo.out()
    job = json.loads(machine.nasq("show", re.search(r"digits \((\w+)\)", demo.out())[1], "--json").out())
    assert len(job["rounds"]) >= 2
    assert job["best"]["stage"] == "train"
    assert len({len(trial["params"]["blocks"]) for trial in job["search_trials"]}) > 1
    shape = "keras.saving.load_model('nasq-demo/model.keras').output_shape"
    load = f"import keras, nasq; print(nasq.__file__, {shape})"
    loaded = machine.nasq("-c", load, program=[sys.executable]).out()
    assert loaded == f"{tmp_path}/site/nasq/__init__.py (None, 10)\n"
