"""Exchange addresses between the ranks of a distributed trial, and test the connections before launch."""

import json
import socket
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from ipaddress import IPv4Address

from nasq.errors import NasqError
from nasq.guard.process import GuardedProcess
from nasq.launchers.base import Replica, Transport
from nasq.worker.gang.addresses import LOOPBACK, Endpoint, replicas_of
from nasq.worker.gang.rendezvous import rendezvous
from nasq.worker.host.network import free_ports, interfaces, this_network

POLL_SECONDS = 0.03
"""How often a rank asks the ledger while it waits for the other ranks."""
_CONNECT_SECONDS = 15


@dataclass(frozen=True)
class Peers:
    """How one rank reaches all the replicas of its trial, itself included."""

    replicas: list[Replica]
    interface: str | None = None
    """The name of the network interface that has this rank's address."""
    variables: dict[str, str] = field(default_factory=dict)
    """The environment variables that the rendezvous program gave for this rank."""
    rendezvous: GuardedProcess | None = None
    """The rendezvous program, on rank 0 of a tool that needs one."""


def single_replica(ports: int, resources: ExitStack) -> Peers:
    """Reserve loopback ports for a trial that has only one replica, until `resources` closes."""
    return Peers([Replica(LOOPBACK, resources.enter_context(free_ports(ports)), 0)], _interface_of(LOOPBACK))


def join_gang(
    *,
    rank: int,
    worker: str,
    machine: str,
    address: str | None,
    ports: int,
    has_gpus: bool,
    transport: Transport | None,
    all_gather: Callable[[int, str], list[str]],
    check: Callable[[], None],
    resources: ExitStack,
) -> Peers:
    """Exchange addresses with the other ranks of a distributed trial, and wait until every rank is ready.

    Return how to reach the ranks. The reserved ports and the rendezvous program last until `resources`
    closes.

    `all_gather` shares a text between the ranks: it takes the call's number and this rank's text, and returns
    every rank's text. `check` raises if the attempt must stop.
    """
    own = Endpoint(
        worker=worker,
        machine=machine,
        network=this_network(),
        address=IPv4Address(address) if address else None,
        interfaces=list(interfaces()),
        ports=resources.enter_context(free_ports(ports + 1)),  # the last is for `_check_connectivity`
    )
    endpoints = list(map(Endpoint.model_validate_json, all_gather(1, own.model_dump_json())))
    replicas = replicas_of(endpoints, has_gpus=has_gpus)
    here = replicas[rank]
    with socket.create_server((here.address, here.ports[-1]), backlog=len(replicas)):
        process, variables = None, [dict[str, str]()] * len(replicas)
        if rank == 0 and transport:
            process, variables = resources.enter_context(rendezvous(transport, replicas, check))
        offered = variables if rank == 0 else None
        variables = json.loads(all_gather(2, json.dumps(offered))[0])
        for other in {0, (rank + 1) % len(replicas)}:
            if replicas[other].address != here.address:
                _check_connectivity(replicas[other], endpoints[other].worker)
        all_gather(3, "")  # every rank listens until all have checked
    return Peers(replicas, _interface_of(here.address), variables[rank], process)


def _check_connectivity(replica: Replica, worker: str) -> None:
    """Raise unless another rank accepts a connection.

    Behind a firewall or with a wrong address, most frameworks would wait for ever and say nothing.
    """
    try:
        socket.create_connection((replica.address, replica.ports[-1]), _CONNECT_SECONDS).close()
    except OSError as error:
        raise NasqError(
            f"it cannot reach worker {worker} at {replica.at(-1)} ({error.strerror or error}); "
            "let the machines connect to each other, or give that worker another --address"
        ) from None


@cache  # called for every trial
def _interface_of(address: str) -> str | None:
    return next((name for each, name in interfaces().items() if str(each.ip) == address), None)
