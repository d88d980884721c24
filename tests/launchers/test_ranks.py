"""Each rank's command and variables."""

import pytest

from nasq import TrialJobSpec
from nasq.launchers.base import Replica, Request, Transport
from nasq.launchers.registry import launchers


def request_for(tool, words, rank=0, nodes=(0, 0), transport=None):
    job = TrialJobSpec(tool=tool, command=words, replicas=len(nodes))
    replicas = [Replica(f"10.0.0.{node}", [7000 + index], node) for index, node in enumerate(nodes)]
    return Request(job, {"lr": 0.5}, "score", "/py", rank, replicas, "eth0", transport)


def launch(tool, *arguments, **options):
    return launchers()[tool].launch(request_for(tool, *arguments, **options))


def test_an_unpatched_horovod_that_dials_loopback_across_machines_is_explained():
    def explained(nodes, address):
        request = request_for("horovod", ["x"], nodes=nodes, transport=Transport("gloo"))
        return launchers()["horovod"].explain(request, f"connect [{address}]:39312: Connection refused")

    assert explained((0, 1), "127.0.0.1").startswith("Horovod gave its peers a loopback address")
    assert (explained((0, 0), "127.0.0.1"), explained((0, 1), "10.0.0.1")) == (None, None)


@pytest.mark.parametrize(
    ("tool", "words", "expected"),
    [
        ("mpi", "python -u train.py", "/py -u -m nasq_rank train.py"),
        ("mpi", "python -m pkg --lr {lr}", "/py -m nasq_rank -m pkg --lr 0.5"),
        ("mpi", "/opt/python3.9 -X dev -Wall train.py", "/opt/python3.9 -X dev -Wall -m nasq_rank train.py"),
        ("mpi", "python -I train.py", "/py -I train.py"),
        ("mpi", "./train", "./train"),
        ("chainer", "train.py {lr}", "/py -m nasq_rank train.py 0.5"),
        ("cntk", "net.cntk lr={lr}", "cntk configFile=net.cntk lr=0.5"),
        ("caffe", "solver.prototxt -gpu 0", "caffe train -solver solver.prototxt -gpu 0"),
        ("caffe2", "src/train.py", "/py src/train.py"),
    ],
)
def test_scripts_and_config_files_become_commands(tool, words, expected):
    assert launch(tool, words.split(), transport=Transport("mpich", "mpiexec")).command == expected.split()


def test_ranks_are_numbered_within_and_across_uneven_nodes():
    def numbers(tool, *names):
        envs = [launch(tool, ["x"], rank, (0, 1, 1), Transport("gloo")).env for rank in range(3)]
        return ["".join(env[name] for name in names) for env in envs]

    horovod = [f"HOROVOD_{scope}_{what}" for scope in ("LOCAL", "CROSS") for what in ("RANK", "SIZE")]
    assert numbers("horovod", *horovod) == ["0102", "0212", "1201"]
    assert numbers("pytorch", "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE") == [
        "0301",
        "1302",
        "2312",
    ]
