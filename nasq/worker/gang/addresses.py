"""From what each rank says about itself, the address at which the others reach it. Pure."""

from ipaddress import IPv4Address, IPv4Interface

from pydantic import BaseModel

from nasq.errors import NasqError
from nasq.launchers.base import Replica

LOOPBACK = "127.0.0.1"


class Endpoint(BaseModel):
    worker: str
    machine: str
    network: str
    address: IPv4Address | None
    """The one that the worker was given, or else the one from which it reaches Redis."""
    interfaces: list[IPv4Interface]
    ports: list[int]


def replicas_of(endpoints: list[Endpoint], has_gpus: bool) -> list[Replica]:
    machines = list(dict.fromkeys(endpoint.machine for endpoint in endpoints))
    addresses = _addresses(endpoints)
    return [
        Replica(
            address=addresses[rank],
            ports=endpoint.ports,
            node=rank if has_gpus else machines.index(endpoint.machine),
        )
        for rank, endpoint in enumerate(endpoints)
    ]


def _addresses(endpoints: list[Endpoint]) -> list[str]:
    if len({endpoint.network for endpoint in endpoints}) == 1:
        return [LOOPBACK] * len(endpoints)
    addresses = [_address(endpoint, endpoints) for endpoint in endpoints]
    owners: dict[IPv4Address, Endpoint] = {}
    for address, endpoint in zip(addresses, endpoints, strict=True):
        if address.is_loopback:
            raise NasqError(f"ranks on other machines cannot reach worker {endpoint.worker} at {address}")
        if (owner := owners.setdefault(address, endpoint)).network != endpoint.network:
            raise NasqError(
                f"workers {owner.worker} and {endpoint.worker} are on different machines, but both have the "
                f"address {address}; give each an --address, and a container its host's network"
            )
    return list(map(str, addresses))


def _address(own: Endpoint, endpoints: list[Endpoint]) -> IPv4Address:
    """A worker on Redis's own machine may know no address. It takes one on a network with its peers."""
    if own.address:
        return own.address
    peers = [endpoint for endpoint in endpoints if endpoint.network != own.network]
    theirs = [interface.ip for peer in peers for interface in peer.interfaces]
    usable = [interface for interface in own.interfaces if not interface.ip.is_loopback]

    def merit(interface: IPv4Interface) -> tuple[bool, bool, bool]:
        return (
            any(peer.address in interface.network for peer in peers if peer.address),
            interface.ip not in theirs,  # such as Docker's bridge, which is the same everywhere
            any(address in interface.network for address in theirs),
        )

    return max(usable, key=merit, default=IPv4Interface(LOOPBACK)).ip
