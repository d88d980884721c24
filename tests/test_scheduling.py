"""The pure decisions behind a gang: its allocations, its addresses, and each rank's command and variables."""

import socket
from contextlib import ExitStack

import pytest

from nasq import NasqError, TrialJobSpec
from nasq.launchers.base import Replica, Request, Transport
from nasq.launchers.registry import launchers
from nasq.model.fleet import FleetSnapshot, PendingTrial
from nasq.model.members import Gpu, Member
from nasq.scheduling.allocation import most_replicas
from nasq.scheduling.pending import place_pending
from nasq.spec.resources import ResourceRequest
from nasq.worker.gang.addresses import Endpoint, replicas_of
from nasq.worker.host import network


def worker(name, slots, devices="", machine=None, **more):
    machine = machine or name
    gpus = [Gpu(id=f"{machine}:{device}", device=device) for device in devices]
    return Member(
        id=name,
        name=name,
        host=machine,
        machine=machine,
        fleet="",
        slots=slots,
        tools=["custom"],
        gpus=gpus,
        **more,
    )


def placed(workers, *needs):
    queue = [
        PendingTrial(
            job="job", fleet="", trial=trial, priority=0, kind=str(trial), request=need.model_dump_json()
        )
        for trial, need in enumerate(needs)
    ]
    return place_pending(FleetSnapshot(live=workers).model_copy(update={"pending": queue}))[0]


def test_a_gang_keeps_to_one_machine_where_it_can_and_gives_its_shares_different_gpus():
    workers = [worker("a", 2, "01"), worker("b", 1, "0", "big"), worker("c", 2, "12", "big")]
    [(_, allocations)] = placed(workers, ResourceRequest(replicas=3, gpus=0.5))
    assert [gpu.id for allocation in allocations for gpu in allocation.gpus] == ["big:1", "big:2", "big:0"]
    [(_, allocations)] = placed(
        [worker("a", 2, "0"), worker("b", 2, "0")], ResourceRequest(replicas=3, gpus=0.5)
    )
    assert [allocation.gpus[0].id for allocation in allocations] == ["a:0", "b:0", "a:0"]


def test_ranks_never_mix_transports():
    workers = [worker(name, 2, transports={"custom": name}) for name in ("gloo", "mpich")]
    assert (
        most_replicas(ResourceRequest(replicas=3), [*workers, worker("bare", 9, alone={"custom": "no MPI"})])
        == 2
    )


def endpoint(name, address, *interfaces):
    return Endpoint(
        worker=name, machine=name, network=name, address=address, interfaces=interfaces, ports=[1]
    )


@pytest.mark.parametrize(
    ("address", "cause"),
    [("172.17.0.2", "workers a and b are on different machines, but both"), (None, "worker b at 127.0.0.1")],
)
def test_addresses_that_cannot_work_are_refused(address, cause):
    with pytest.raises(NasqError, match=cause):
        replicas_of([endpoint("a", "172.17.0.2"), endpoint("b", address, "127.0.0.1/8")], has_gpus=False)


def test_a_worker_beside_redis_is_reached_on_the_network_of_its_peers():
    beside = endpoint("a", None, "127.0.0.1/8", "172.17.0.1/16", "192.168.9.1/24", "10.0.0.1/24")
    for address in ("10.0.0.2", None):
        remote = endpoint("b", address, "172.17.0.1/16", "10.0.0.2/24")
        replicas = replicas_of([beside, beside, remote], has_gpus=False)
        assert [(each.address, each.node) for each in replicas] == [("10.0.0.1", 0)] * 2 + [("10.0.0.2", 1)]
    replicas = replicas_of([remote, remote], has_gpus=True)
    assert [(each.address, each.node) for each in replicas] == [("127.0.0.1", 0), ("127.0.0.1", 1)]


def test_a_port_is_given_out_once_and_only_while_nothing_uses_it(monkeypatch):
    monkeypatch.setattr(network, "PORTS", range(19_000, 19_004))
    with ExitStack() as held:
        held.enter_context(socket.create_server(("127.0.0.1", 19_001)))
        ports = [port for count in (2, 1) for port in held.enter_context(network.free_ports(count))]
        assert sorted(ports) == [19_000, 19_002, 19_003]
        with pytest.raises(NasqError, match="too few ports are free"):
            held.enter_context(network.free_ports(1))
    with network.free_ports(4) as ports:
        assert len(set(ports)) == 4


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
