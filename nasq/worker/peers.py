"""From what each rank says about itself, the address at which the others reach it. Pure."""

from ipaddress import IPv4Address, IPv4Interface

from pydantic import BaseModel

from nasq.errors import NasqError
from nasq.launchers.launcher import Replica

LOOPBACK = "127.0.0.1"


class Endpoint(BaseModel):
    worker: str
    machine: str
    address: IPv4Address | None
    """The one that the worker was given, or else the one from which it reaches Redis."""
    interfaces: list[IPv4Interface]
    ports: list[int]


def replicas_of(endpoints: list[Endpoint], has_gpus: bool) -> list[Replica]:
    machines = list(dict.fromkeys(endpoint.machine for endpoint in endpoints))
    return [
        Replica(
            address=str(_address(endpoint, endpoints)) if len(machines) > 1 else LOOPBACK,
            ports=endpoint.ports,
            node=rank if has_gpus else machines.index(endpoint.machine),
        )
        for rank, endpoint in enumerate(endpoints)
    ]


def _address(own: Endpoint, endpoints: list[Endpoint]) -> IPv4Address:
    """A worker on Redis's own machine may know no address. It takes one on a network with its peers."""
    if own.address:
        return own.address
    peers = [endpoint for endpoint in endpoints if endpoint.machine != own.machine]
    theirs = [interface.ip for peer in peers for interface in peer.interfaces]
    usable = [interface for interface in own.interfaces if not interface.ip.is_loopback]
    if not usable:
        raise NasqError(f"worker {own.worker} has only loopback, so ranks elsewhere cannot reach it")

    def merit(interface: IPv4Interface) -> tuple[bool, bool, bool]:
        return (
            any(peer.address in interface.network for peer in peers if peer.address),
            interface.ip not in theirs,  # such as Docker's bridge, which is the same everywhere
            any(address in interface.network for address in theirs),
        )

    return max(usable, key=merit).ip
