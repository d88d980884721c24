"""What one rank does to meet the other ranks of its gang, before any of them launches."""

import json
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from ipaddress import IPv4Address

from nasq.errors import NasqError
from nasq.guard.process import GuardedProcess
from nasq.launchers.base import Replica
from nasq.worker.attempt.lease import Holding
from nasq.worker.gang.addresses import LOOPBACK, Endpoint, replicas_of
from nasq.worker.gang.rendezvous import rendezvous
from nasq.worker.host.network import address_towards, free_ports, interfaces, this_network
from nasq.worker.host.probe import Tool

POLL_SECONDS = 0.03
_KNOCK_SECONDS = 15


@dataclass(frozen=True)
class Wiring:
    replicas: list[Replica]
    interface: str | None = None
    variables: dict[str, str] = field(default_factory=dict)
    """What the rendezvous gave for this rank."""
    rendezvous: GuardedProcess | None = None


def wire_up(held: Holding, tool: Tool, ports: int, kept: ExitStack) -> Wiring:
    """Returns when every rank is ready. The ports and the rendezvous last until `kept` closes."""
    lease, context = held.lease, held.context
    if lease.gang is None:
        return Wiring([Replica(LOOPBACK, kept.enter_context(free_ports(ports)), 0)], _interface_of(LOOPBACK))
    address = context.address or address_towards(context.ledger.address.host)
    own = Endpoint(
        worker=context.member.name,
        machine=context.member.machine,
        network=this_network(),
        address=IPv4Address(address) if address else None,
        interfaces=list(interfaces()),
        ports=kept.enter_context(free_ports(ports + 1)),  # the last is for `_knock`
    )
    endpoints = list(map(Endpoint.model_validate_json, _all_gather(held, 1, own.model_dump_json())))
    replicas = replicas_of(endpoints, has_gpus=bool(lease.cards))
    here = replicas[lease.rank]
    with socket.create_server((here.address, here.ports[-1]), backlog=len(replicas)):
        process, variables = None, [dict[str, str]()] * len(replicas)
        if lease.rank == 0 and tool.transport:
            process, variables = kept.enter_context(rendezvous(tool.transport, replicas, held.check))
        variables = json.loads(_all_gather(held, 2, json.dumps(variables if lease.rank == 0 else None))[0])
        for rank in {0, (lease.rank + 1) % len(replicas)}:
            if replicas[rank].address != here.address:
                _check_connectivity(replicas[rank], endpoints[rank].worker)
        _all_gather(held, 3, "")
    return Wiring(replicas, _interface_of(here.address), variables[lease.rank], process)


def _all_gather(held: Holding, number: int, text: str) -> list[str]:
    context = held.context
    while True:
        verdict, texts = context.retry_while_unreachable(context.ledger.worker.meet, held.lease, number, text)
        held.check(verdict)
        if texts is not None:
            return texts
        time.sleep(POLL_SECONDS)


def _check_connectivity(replica: Replica, worker: str) -> None:
    """Behind a firewall or with a wrong address, most frameworks would wait for ever and say nothing."""
    try:
        socket.create_connection((replica.address, replica.ports[-1]), _KNOCK_SECONDS).close()
    except OSError as error:
        raise NasqError(
            f"it cannot reach worker {worker} at {replica.at(-1)} ({error.strerror or error}); "
            "let the machines connect to each other, or give that worker another --address"
        ) from None


@cache  # every trial asks
def _interface_of(address: str) -> str | None:
    return next((name for each, name in interfaces().items() if str(each.ip) == address), None)
