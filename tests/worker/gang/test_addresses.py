"""The addresses and ports by which the ranks of a gang reach each other."""

import socket
from contextlib import ExitStack

import pytest

from nasq import NasqError
from nasq.worker.gang.addresses import Endpoint, replicas_of
from nasq.worker.host import network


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
