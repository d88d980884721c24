"""Timing real models, and Vertex AI's latency protocol."""

import shutil
import time
from contextlib import closing

import pytest

import nasq
from nasq.runtime.timing import median_milliseconds
from tests.artifacts.test_stores import Stored
from tests.harness import ROOT, TRIALS, until
from tests.support.foreign import nas_job, pool, saved

pytestmark = pytest.mark.system

CALCULATOR = """
import os, pathlib, time

def measure(trial):
    width = int(pathlib.Path(os.environ["NASQ_SAVED_MODEL_DIR"], "variables", "width").read_text())
    while not os.path.exists(trial.args["gate"]):
        time.sleep(0.01)
    return {} if width == 32 else {"latency_ms": width / 2}
"""


@pytest.fixture(scope="module")
def boxes(tmp_path_factory, s3):
    with closing(Stored(tmp_path_factory.mktemp("fleet"), s3, lease=30)) as fleet:
        fleet.coordinator()
        fleet.worker("trainer", slots=2, tools="custom,tensorflow")
        fleet.worker("device", "--label=target-device", "--reserved", tools="custom,tensorflow")
        yield fleet


def imported(tmp_path, *flags):
    shutil.copy(TRIALS / "vertex_latency.py", tmp_path)
    command = ["python", "vertex_latency.py", *flags]
    return nasq.import_job(saved(nas_job(pool(1))), command=command)


@pytest.mark.parametrize(
    ("flags", "has_stage", "note"),
    [
        (["--target_device_latency_ms=5"], True, "nasq worker --label target-device --reserved"),
        (["--target_latency_millisec", "3.0"], True, "takes that place"),
        (["--target_device_latency_ms=0.0"], False, "if its trainer exports saved_model/ and waits"),
        (
            ["--max-latency", "7"],
            False,
            "has --max_latency; if it waits for model_latency.json, add a measure",
        ),
    ],
)
def test_an_import_sets_up_the_calculator_or_says_what_is_missing(tmp_path, flags, has_stage, note):
    job = imported(tmp_path, *flags)
    assert (job.spec.measure is not None) == has_stage
    assert [note in each for each in job.notes if "latency" in each] == [True]


def test_an_imported_trainer_gets_the_latency_of_its_saved_model_from_the_device(boxes, tmp_path):
    spec = imported(tmp_path, "--real", "--target_device_latency_ms=5").spec
    spec.code, spec.search.max_trial_count = tmp_path, 1
    job = boxes.run(spec)
    assert job.state == "succeeded", job.reason
    search, measure, train = job.trials()
    assert [(t.stage, t.worker) for t in job.trials()] == [
        ("search", "trainer"),
        ("measure", "device"),
        ("train", "trainer"),
    ]
    assert 0 < measure.metrics["latency_ms"] == search.metrics["heard"] == train.metrics["heard"] < 100
    assert "timed on a machine that also trains" in measure.warnings[0]  # both workers are on this one
    assert search.metrics["memory"] == search.metrics["model_memory_mb"] >= 1
    assert not [path for path in boxes.sizes(job) if path.endswith(".zip")]


def test_a_trainer_does_not_wait_for_a_measurement_that_fails_or_breaks_a_limit(boxes, tmp_path):
    fields = imported(tmp_path, "--target_device_latency_ms=5").fields
    (tmp_path / "calculator.py").write_text(CALCULATOR)
    own = {"tool": "custom", "function": "calculator:measure", "args": {"gate": str(tmp_path / "go")}}
    fields["measure"]["job"] |= own
    fields["search"] |= {"max_failed_trial_count": 9, "max_parallel_trial_count": 1}
    job = boxes.client.submit(
        fields | {"code": tmp_path, "constraints": [{"metric": "latency_ms", "max": 20}]}
    )
    until(lambda: job.trial(1).reason == "waits for measure trial 2 to time its model")
    job.cancel()
    job.wait(60)
    job.resume()
    until(lambda: job.trial(1).reason == "waits for measure trial 3 to time its model")
    (tmp_path / "go").touch()
    assert job.wait(60).state == "succeeded"
    fast, silent, slow = job.trials("search")
    assert (fast.metrics["heard"], fast.metrics["latency_ms"], job.trial(2).state) == (8, 8, "cancelled")
    assert (silent.state, slow.state, slow.metrics) == ("failed", "infeasible", {"latency_ms": 32})
    assert "ended without a value for 'latency_ms', which the trainer waits for" in silent.reason


def test_the_example_trains_a_front_of_models_that_were_timed_first(boxes, tmp_path):
    spec = nasq.NasJobSpec.from_file(ROOT / "examples" / "fit_a_device" / "job.yaml")
    spec.search.max_trial_count, spec.train.max_parallel_trial_count, spec.train.job.args = (
        2,
        1,
        {"epochs": 5},
    )
    job = boxes.client.submit(spec)
    assert job.wait(250).state == "succeeded", job.reason
    [best] = job.front()
    assert best.value > 0.5
    assert best.metrics["latency_ms"] in [trial.metrics["latency_ms"] for trial in job.trials("measure")]
    assert (job.download(tmp_path / "out", max={"parameters": 100_000}) / "model.keras").exists()


def test_slow_first_calls_and_outliers_are_not_in_the_latency(monkeypatch):
    now, durations = [0.0], iter([9, 0.5, 0.5, *[0.003, 0.003, 0.02] * 40])
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    assert median_milliseconds(lambda: now.append(now.pop() + next(durations))) == pytest.approx(3)
    assert len(list(durations)) == 20


def test_one_machine_refuses_trainers_that_could_leave_no_slot_to_measure(machine, tmp_path):
    (tmp_path / "job.yaml").write_text(imported(tmp_path, "--target_device_latency_ms=5").text)
    said = machine.nasq("run", "job.yaml", "--slots=2", "--label=target-device", status=2).err()
    assert "could fill every slot, and then none would be measured; give this machine 3 slots" in said
