"""Choose the IP address at which each rank of a distributed trial is reached by the others. Does no I/O."""

from ipaddress import IPv4Address, IPv4Interface

from pydantic import BaseModel

from nasq.errors import NasqError
from nasq.launchers.base import Replica

LOOPBACK = "127.0.0.1"


class Endpoint(BaseModel):
    """What one rank tells the others about its machine and network."""

    worker: str
    machine: str
    network: str
    address: IPv4Address | None
    """The worker's `--address`, or else the address from which it reaches Redis."""
    interfaces: list[IPv4Interface]
    ports: list[int]


def replicas_of(endpoints: list[Endpoint], has_gpus: bool) -> list[Replica]:
    """Return each rank's address, ports and node number.

    Ranks on the same machine share a node number, unless the trial has GPUs: then each rank has its own.
    """
    machines = list(dict.fromkeys(endpoint.machine for endpoint in endpoints))
    addresses = _addresses(endpoints)
    replicas = []
    for rank, endpoint in enumerate(endpoints):
        node = rank if has_gpus else machines.index(endpoint.machine)
        replicas.append(Replica(addresses[rank], endpoint.ports, node))
    return replicas


def _addresses(endpoints: list[Endpoint]) -> list[str]:
    """Return each rank's IP address, which is 127.0.0.1 if all the ranks share one loopback interface.

    Raise NasqError if the addresses show that the ranks cannot reach each other.
    """
    if len({endpoint.network for endpoint in endpoints}) == 1:
        return [LOOPBACK] * len(endpoints)
    addresses = [_address(endpoint, endpoints) for endpoint in endpoints]
    owners: dict[IPv4Address, Endpoint] = {}
    for address, endpoint in zip(addresses, endpoints, strict=True):
        if address.is_loopback:
            raise NasqError(f"ranks on other machines cannot reach worker {endpoint.worker} at {address}")
        owner = owners.setdefault(address, endpoint)
        if owner.network != endpoint.network:
            raise NasqError(
                f"workers {owner.worker} and {endpoint.worker} are on different machines, but both have the "
                f"address {address}; give each an --address, and a container its host's network"
            )
    return list(map(str, addresses))


def _address(own: Endpoint, endpoints: list[Endpoint]) -> IPv4Address:
    """Return the IP address at which the other ranks should reach the rank `own`.

    This is `own.address` if that is set. A worker on Redis's own machine may not know its address. Then
    choose the network interface that the other ranks are most likely to reach.
    """
    if own.address:
        return own.address
    peers = [endpoint for endpoint in endpoints if endpoint.network != own.network]
    theirs = [interface.ip for peer in peers for interface in peer.interfaces]
    usable = [interface for interface in own.interfaces if not interface.ip.is_loopback]

    def preference(interface: IPv4Interface) -> tuple[bool, bool, bool]:
        return (
            any(peer.address in interface.network for peer in peers if peer.address),
            interface.ip not in theirs,  # avoid Docker's bridge, whose address is the same everywhere
            any(address in interface.network for address in theirs),
        )

    return max(usable, key=preference, default=IPv4Interface(LOOPBACK)).ip
