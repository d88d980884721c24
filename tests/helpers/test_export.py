"""Exporting real models and timing their files, in real trials."""

import shutil
import sys

import pytest

import nasq
from tests.harness import ROOT, job_spec

pytestmark = pytest.mark.system

FILES = {"onnx": "model.onnx", "litert": "model.tflite", "litert-int8": "model-int8.tflite"}
LARGEST_ERRORS = {"onnx": 1e-4, "litert": 1e-4, "litert-int8": 0.1}
ONE_BLOCK = {"blocks": [{"filters": 16, "kernel": 3}]}


def run(fleet, function, *architectures):
    """Run a trial for each architecture, in that order."""
    architectures = architectures or [{"x": 0}]
    space = {name: sorted({each[name] for each in architectures}) for name in architectures[0]}
    job = {"function": function, "tool": "pytorch" if "torch" in function else "tensorflow"}
    count = len(architectures)
    return fleet.run(job_spec(count, job=job, failures=count, space=space), first=list(architectures))


def files_of(job, trial, folder):
    job.download(folder, trial=trial.id)
    found = [path for path in folder.rglob("*") if path.is_file() and path.name != "nasq.json"]
    return {str(path.relative_to(folder)): path.stat().st_size for path in found}


def test_a_keras_file_predicts_as_its_model_and_has_the_size_that_was_measured_untrained(walker, tmp_path):
    job = run(walker, "export_keras:images", *({"format": each} for each in FILES))
    for format, trial in zip(FILES, job.trials(), strict=True):
        assert trial.state == "succeeded", trial.reason
        metrics = trial.metrics
        assert metrics["error"] < LARGEST_ERRORS[format]
        assert (metrics["changed"], metrics["parameters"]) == (0, 2568)
        assert metrics["latency_ms"] > 0
        assert files_of(job, trial, tmp_path / format) == {FILES[format]: metrics["bytes"]}
        assert metrics["untrained_bytes"] == metrics["bytes"]
    assert job.trial(3).metrics["bytes"] < 0.6 * job.trial(2).metrics["bytes"]


def test_a_keras_file_keeps_the_names_of_inputs_and_outputs(walker, tmp_path):
    job = run(walker, "export_keras:named", {"format": "onnx"}, {"format": "litert-int8"})
    assert [trial.state for trial in job.trials()] == ["succeeded"] * 2, job.reason
    for trial in job.trials():
        assert trial.metrics["error"] < LARGEST_ERRORS[trial.params["format"]]
        assert list(files_of(job, trial, tmp_path / str(trial.id))) == ["app/net.bin"]


def test_a_pytorch_file_predicts_as_its_module_which_stays_as_it_was(walker, tmp_path):
    job = run(walker, "export_torch:named")
    assert job.state == "succeeded", job.reason
    metrics = job.trial(1).metrics
    assert metrics["error"] < LARGEST_ERRORS["onnx"]
    assert (metrics["changed"], metrics["parameters"]) == (0, 148)
    assert metrics["latency_ms"] > 0
    assert files_of(job, job.trial(1), tmp_path / "out") == {"model.onnx": metrics["bytes"]}
    assert metrics["untrained_bytes"] == metrics["bytes"]
    assert b"export_torch.py" not in (tmp_path / "out/model.onnx").read_bytes()


def test_what_keras_cannot_export_is_rejected_with_the_cause_and_the_search_goes_on(walker):
    causes = {
        ("svd", "onnx"): "No Op registered for Svd",
        ("svd", "litert"): "'tf.Svd' op is neither a custom op nor a flex op",
        ("lstm", "litert-int8"): "give a recurrent layer unroll=True",
        ("dead", "litert-int8"): "an int8 layer that gives 0 for all calibration examples",
    }
    architectures = [{"layer": layer, "format": format} for layer, format in [*causes, ("lstm", "litert")]]
    *rejected, last = run(walker, "export_keras:unusual", *architectures).trials()
    for trial, cause in zip(rejected, causes.values(), strict=True):
        assert trial.state == "infeasible"
        assert f"exported to {trial.params['format']}" in trial.reason
        assert cause in trial.reason
    assert last.state == "succeeded"


def test_what_pytorch_cannot_export_is_rejected_with_the_cause(walker):
    trial = run(walker, "export_torch:unusual").trial(1)
    assert trial.state == "infeasible"
    assert trial.reason.startswith("rejected: the model cannot be exported to onnx: ")
    assert "No ONNX function found for <OpOverload(op='aten._linalg_svd'" in trial.reason


def test_a_missing_package_fails_the_trial_with_its_install_command(walker):
    trial = run(walker, "export_torch:without_exporter").trial(1)
    assert trial.state == "failed"
    assert "the export to onnx needs onnxscript" in trial.reason
    assert "-m pip install onnxscript" in trial.reason


def test_a_wrong_call_or_installation_raises_an_error_and_does_not_blame_the_architecture(walker):
    expected = {
        "format": "'tflite' is not an export format; the formats are onnx, litert, litert-int8",
        "no_calibration": "litert-int8 needs `calibration`",
        "calibration": "`calibration` has examples of the shapes {'input_0': (4,)}, but the file takes",
        "no_examples": "`inputs` has no examples",
        "no_runtime": "give report_cost a `runtime` too",
        "threads": "`threads` must be a whole number from 1, not 0",
        "timer": "`timer` must return the latency in milliseconds, not None",
        "inputs": "(1, 4)",
        "installation": "check the versions of keras, onnx, tf2onnx, onnxruntime: AttributeError",
    }
    trial = run(walker, "export_keras:mistakes").trial(1)
    assert trial.state == "succeeded", trial.reason
    for name, words in expected.items():
        assert words in trial.attributes["errors"][name]


@pytest.fixture
def over_ssh(walker, tmp_path):
    """The example, cut to one architecture, with a server on loopback as its device."""
    if not shutil.which("ssh"):
        pytest.skip("ssh is missing")
    server = walker.start(ROOT / "tests/support/ssh_server.py", tmp_path, program=[sys.executable])
    walker.wait_until_ready(server)
    spec = nasq.NasJobSpec.from_file(ROOT / "examples/over_ssh/job.yaml")
    spec.measure.job.args = {"ssh": ["-F", str(tmp_path / "config"), "device"], "python": sys.executable}
    spec.search.max_trial_count, spec.measure.max_trial_count, spec.train = 1, 1, None
    yield spec
    server.terminate()
    server.wait()


def test_the_example_takes_its_latency_from_a_device_over_ssh(walker, over_ssh, tmp_path):
    python = over_ssh.measure.job.args["python"]
    over_ssh.measure.job.args["python"] = f'echo Welcome; f() {{ {python} "$@" | tee {tmp_path}/said; }}; f'
    job = walker.run(over_ssh, first=[ONE_BLOCK])
    assert job.state == "succeeded", job.reason
    [best] = job.trials("search")
    assert (tmp_path / "said").read_text() == f"latency_ms={best.metrics['latency_ms']}\n"
    assert best.value > 0.5
    assert files_of(job, best, tmp_path / "out") == {"model-int8.tflite": best.metrics["bytes"]}


def test_the_example_says_why_the_device_did_not_time_the_file(walker, over_ssh):
    over_ssh.measure.job.args["python"] += " -S"  # without its packages
    [trial] = walker.run(over_ssh, first=[ONE_BLOCK]).trials()
    assert trial.state == "failed"
    assert "device did not time the file: ModuleNotFoundError: No module named 'numpy'" in trial.reason
