"""The templates' networks, against their papers, and their folders from an installed wheel."""

import csv
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random

import numpy as np
import pytest

import nasq
from nasq.templates.write import write_template
from tests.harness import ROOT, TRIALS, tool_python
from tests.support.rules import dominates

pytestmark = pytest.mark.timeout(3600)

POINTS = 200
MOBILENET_V2 = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]

each_framework = pytest.mark.parametrize("framework", ["torch", "keras"])


def python(framework):
    return sys.executable if framework == "keras" else tool_python("pytorch")


def parameters(folder, framework, points, *, size=32, classes=10, trains=False):
    question, env = json.dumps([points, size, classes, trains]), os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [python(framework), TRIALS / "template_points.py"],
        cwd=folder,
        env=env,
        input=question,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return list(map(int, done.stdout.split()))


@each_framework
def test_a_cell_network_has_the_parameters_of_nas_bench_201(tmp_path, framework):
    if not (path := Path(os.environ.get("NASQ_TEST_DATA", ""), "tables/nb201_cifar10.csv.gz")).is_file():
        pytest.skip("NASQ_TEST_DATA has no tables")
    with gzip.open(path, "rt") as file:
        rows = Random(0).sample(list(csv.DictReader(file)), POINTS)
    edges = [{name[2:]: row[name] for name in row if name.startswith("x_")} for row in rows]
    write_template("cell", framework, tmp_path)
    found = parameters(tmp_path, framework, [{"channels": 16, "cells": 5, "edges": each} for each in edges])
    assert found == [int(row["params"]) for row in rows]


@each_framework
def test_mobilenet_v2_is_a_point_of_the_mobile_space(tmp_path, framework):
    write_template("mobile", framework, tmp_path)
    names, same = ("expansion", "filters", "repeats", "stride"), {"op": "mbconv", "kernel": 3, "squeeze": 0}
    blocks = {f"b{n}": dict(zip(names, row, strict=True)) | same for n, row in enumerate(MOBILENET_V2, 1)}
    point = {"stem": {"filters": 32, "stride": 2}, "head": 1280, "blocks": blocks}
    point = nasq.NasJobSpec.from_file("job-large.yaml").space.architecture(point)
    count = (
        "print(sum(w.numpy().size for w in keras.applications.MobileNetV2(weights=None).trainable_weights))"
    )
    expected = int(subprocess.check_output([sys.executable, "-c", f"import keras; {count}"]))
    assert parameters(tmp_path, framework, [point], size=224, classes=1000) == [expected]


@each_framework
@pytest.mark.parametrize(
    ("template", "file"), [("cell", "job.yaml"), ("mobile", "job.yaml"), ("mobile", "job-large.yaml")]
)
def test_random_points_build_and_take_a_training_step(tmp_path, template, file, framework):
    write_template(template, framework, tmp_path)
    space, rng = nasq.NasJobSpec.from_file(file).space, Random(0)
    assert (
        len(parameters(tmp_path, framework, [space.sample(rng) for _ in range(POINTS)], size=33, trains=True))
        == POINTS
    )


def test_a_mobile_network_has_the_same_parameters_in_both_frameworks(tmp_path):
    frameworks = ("torch", "keras")
    for framework in frameworks:
        write_template("mobile", framework, tmp_path / framework)
    space, rng = nasq.NasJobSpec.from_file("torch/job.yaml").space, Random(0)
    points = [space.sample(rng) for _ in range(30)]
    in_torch, in_keras = (parameters(tmp_path / each, each, points) for each in frameworks)
    assert in_torch == in_keras


@each_framework
@pytest.mark.parametrize("template", ["cell", "mobile"])
def test_the_folder_runs_as_written_and_its_winner_predicts(machine, wheel, template, framework):
    machine.env["PYTHONPATH"] = str(wheel)
    assert (
        str(wheel) in machine.nasq("-c", "import nasq; print(nasq.__file__)", program=[sys.executable]).out()
    )
    machine.nasq("init", template, "mine", "--framework", framework)
    run = machine.start("run", "mine/job.yaml", f"--python=pytorch={tool_python('pytorch')}")
    assert run.wait(1800) == 0, run.err()
    assert "Pareto front of the train trials" in run.out()
    machine.nasq("download", template, "winner")
    said = machine.nasq("mine/train.py", "winner", program=[python(framework)]).out()
    print(run.out(), said)
    assert float(re.search(r"Test accuracy: (\S+)", said)[1]) > 0.6  # guessing gets a sixth


@each_framework
def test_with_its_measure_stage_a_template_ranks_and_downloads_by_the_measured_latency(machine, framework):
    machine.nasq("init", "mobile", "mine", "--framework", framework)
    file = machine.folder / "mine/job.yaml"
    file.write_text(file.read_text().replace("# labels:", "labels:"))
    options = ["--json", "--label=device", f"--python=pytorch={tool_python('pytorch')}"]
    run = machine.start("run", file, *options)
    assert run.wait(1800) == 0, run.err()
    job = json.loads(run.out())
    measured = {json.dumps(each["params"]): each["metrics"]["latency_ms"] for each in job["measure_trials"]}
    for trial in job["search_trials"] + job["train_trials"]:
        own = trial["metrics"][f"latency_ms_in_{trial['stage']}"]
        assert trial["metrics"]["latency_ms"] == measured[json.dumps(trial["params"])] != own
    scores = {
        each["id"]: (-each["value"], each["metrics"]["parameters"], measured[json.dumps(each["params"])])
        for each in job["search_trials"]
    }
    front = {id for id, own in scores.items() if not any(dominates(other, own) for other in scores.values())}
    assert set(job["front"]["search"]) == front
    fastest = min(job["train_trials"], key=lambda each: each["metrics"]["latency_ms"])
    limit = f"--max=latency_ms={fastest['metrics']['latency_ms']!r}"
    assert f"train trial {fastest['id']} " in machine.nasq("download", "mobile", "winner", limit).out()


def test_the_fashion_mnist_example_and_its_baseline_train_on_files_of_that_format(machine):
    for name, count in (("train", 55_100), ("t10k", 100)):
        labels = np.arange(count, dtype="u1") % 2
        images = np.repeat(labels * 255, 28 * 28)
        for kind, data in (
            ("images-idx3", bytes(16) + images.tobytes()),
            ("labels-idx1", bytes(8) + labels.tobytes()),
        ):
            (machine.folder / f"{name}-{kind}-ubyte.gz").write_bytes(gzip.compress(data, 1))
    machine.env |= {"FASHION_MNIST": str(machine.folder), "PYTHONPATH": str(ROOT)}  # train.py imports nasq
    write_template("mobile", "torch", folder := machine.folder / "fashion")
    shutil.copytree(ROOT / "examples/fashion_mnist", folder, dirs_exist_ok=True)
    fields = nasq.NasJobSpec.from_file(folder / "job.yaml").model_dump() | {"train": None}
    fields["search"]["max_trial_count"] = 2
    fields["search"]["job"]["args"]["share"] = 0.05
    machine.nasq("run", machine.write(nasq.NasJobSpec.checked(fields)), f"--python=pytorch={python('torch')}")
    machine.nasq("download", "fashion", "winner", "--max=parameters=16500")
    assert (
        "1.0000 on 100 images" in machine.nasq("fashion/train.py", "winner", program=[python("torch")]).out()
    )

    (folder / "plain.py").replace(folder / "model.py")
    points = [{"layout": layout, "size": 10_000} for layout in ("four", "five", "flat")]
    assert all(
        10_000 <= count < 11_500 for count in parameters(folder, "torch", points, size=28, trains=True)
    )
