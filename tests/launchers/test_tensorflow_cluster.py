"""TensorFlowClusterSpec and TensorFlowServer."""

import json
import pickle
import sys

import pytest
from pydantic import ValidationError

from nasq import TensorFlowClusterSpec, TensorFlowServer
from tests.harness import free_port

pytestmark = pytest.mark.system

JOBS = {"worker": ["b:2222", "a:2222"], "ps": ["[::1]:2223"]}


def test_a_server_gives_tf_config_with_tensorflows_defaults():
    cluster = TensorFlowClusterSpec(JOBS)
    lone = TensorFlowServer(cluster, "ps")
    assert (lone.task_idx, lone.proto, lone.address) == (None, None, "[::1]:2223")
    assert json.loads(lone.tf_config()) == {"cluster": JOBS, "task": {"type": "ps", "index": 0}}
    assert json.loads(TensorFlowServer(JOBS, "worker", 1, proto="grpc+verbs").tf_config()) == {
        "cluster": JOBS,
        "task": {"type": "worker", "index": 1},
        "rpc_layer": "grpc+verbs",
    }


def test_both_are_values_that_survive_serialisation():
    server = TensorFlowServer(TensorFlowClusterSpec(**JOBS), "worker", 0)
    for value in (server, server.cluster_spec):
        kind = type(value)
        copies = [kind.model_validate_json(value.model_dump_json()), kind.model_validate(value.model_dump())]
        assert {value, *copies, pickle.loads(pickle.dumps(value))} == {value}
    assert server.model_dump()["cluster_spec"] == JOBS
    assert dict(TensorFlowClusterSpec(server.cluster_spec)) == {job: tuple(JOBS[job]) for job in JOBS}
    with pytest.raises(ValueError, match="either a single positional argument or"):
        TensorFlowClusterSpec(JOBS, chief=["c:1"])


def test_neither_can_be_changed():
    jobs = {"worker": ["a:1"]}
    server = TensorFlowServer(jobs, "worker")
    jobs["worker"].append("b:1")
    server.cluster_spec.as_dict()["worker"].append("c:1")
    for target, name in ((server, "job_name"), (server.cluster_spec, "root")):
        with pytest.raises(ValidationError, match="frozen"):
            setattr(target, name, "ps")
    assert server.cluster_spec["worker"] == ("a:1",)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (({}, "worker"), "expected job names with their addresses"),
        ((None, "worker"), "expected job names with their addresses"),
        (({"worker": []}, "worker"), "at least one host:port"),
        (({"worker": "a:1"}, "worker"), "at least one host:port"),
        (({"worker": ["a"]}, "worker"), "'a' is not host:port"),
        (({"worker": ["a:70000"]}, "worker"), "is not host:port"),
        (({"worker": ["a:1"], "ps": ["a:1"]}, "ps"), "a:1 is given to two tasks"),
        (({1: ["a:1"]}, "worker"), "not a job's name"),
        (({"my/job": ["a:1"]}, "my/job"), "not a job's name"),
        (({"chief": ["a:1", "b:1"]}, "chief", 0), "one chief at most"),
        ((JOBS, "wroker"), "did you mean 'worker'"),
        ((JOBS, "worker"), "is required, since job worker has 2 tasks"),
        ((JOBS, "worker", 2), "must be below 2"),
        ((JOBS, "worker", -1), "greater than or equal to 0"),
        ((JOBS, "ps", 0, "http"), "not one of TensorFlow's protocols"),
    ],
)
def test_a_wrong_cluster_or_task_is_refused(arguments, cause):
    with pytest.raises(ValidationError, match=cause):
        TensorFlowServer(*arguments)


def test_a_server_really_starts(machine):
    port = free_port()
    program = (
        "import nasq, tensorflow as tf\n"
        f"server = nasq.TensorFlowServer({{'local': ['127.0.0.1:{port}']}}, 'local').start()\n"
        "with tf.Graph().as_default(), tf.compat.v1.Session(server.target) as session:\n"
        "    print(type(server) is tf.distribute.Server, server.target, session.run(tf.constant(6) * 7))"
    )
    assert machine.nasq("-c", program, program=[sys.executable]).out() == f"True grpc://127.0.0.1:{port} 42\n"
