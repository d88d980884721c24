"""The frameworks that are too large for every run. `make test-frameworks` installs them and runs this."""

import re

import pytest

from tests.harness import command, job_spec, tool_python
from tests.support.examples import example, train


@pytest.mark.parametrize("recipe", ["chainer", "cntk", "caffe", "caffe2", "pytorch", "horovod-mpi"])
def test_the_example_trains_a_model(fleet, tmp_path, recipe):
    tool = recipe.partition("-")[0]
    fleet.coordinator("--no-reconciler")
    worker = fleet.worker("only", f"--python={tool}={tool_python(recipe)}", slots=2, tools=None)
    print(f"\n{re.search(f'Serving {tool} with .*', worker.err())[0]}")
    job = train(fleet, example(tool, quick_search=tool == "horovod"))
    assert any((job.download(tmp_path / "winner")).glob("model.*"))


@pytest.mark.parametrize("recipe", ["pytorch", "chainer", "horovod-mpi"])
def test_ranks_train_together_across_two_hosts(hosts, recipe):
    tool = recipe.partition("-")[0]
    hosts.coordinator("--no-reconciler")
    for host in "ab":
        hosts.worker(host, f"--python={tool}={tool_python(recipe)}", tools=f"custom,{tool}")
    assert sorted(train(hosts, example(tool, quick_search=True)).trial(2).workers) == ["a", "b"]


def test_caffe_trains_from_a_solver_file(fleet):
    fleet.worker("only", f"--python=caffe={tool_python('caffe')}", tools="caffe")
    patterns = {"step": r"Iteration (\d+)", "score": r"Iteration .*, loss = (\S+)"}
    job = fleet.run(job_spec(1, job=command("solver.prototxt", tool="caffe", metric_patterns=patterns)))
    losses = [metrics["score"] for metrics in job.steps(1).values()]
    assert losses[-1] < losses[0] / 100


def test_a_pytorch_model_is_timed_without_being_changed(fleet):
    fleet.worker("only", f"--python=pytorch={tool_python('pytorch')}", tools="pytorch")
    block, limit = {"tool": "pytorch", "function": "with_torch:timed"}, [{"metric": "parameters", "max": 7}]
    small, large = fleet.run(job_spec(2, job=block, constraints=limit)).trials()
    assert (small.value, small.metrics["training"], small.metrics["parameters"]) == (0, 2, 7)
    assert 0 < small.metrics["latency_ms"] < 100
    assert large.reason == "parameters is 14, above the limit of 7"
