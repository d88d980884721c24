"""This machine as other ranks see it: its identity, its addresses and its free ports."""

import hashlib
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path

import psutil

from nasq.errors import InputError, NasqError

PORTS = range(20_000, 25_000)
"""Below the ports that the system gives to outgoing connections, so that none takes one meanwhile."""


def this_kernel() -> str:
    """The same for all the containers of one host."""
    return _identity()


def this_network() -> str:
    """The same for processes that share loopback."""
    return _identity("net")


def this_machine() -> str:
    """The same for processes that can also share memory."""
    return f"{_identity('net', 'ipc', 'pid')}-{os.getuid()}"


def _identity(*namespaces: str) -> str:
    parts: list[object] = [socket.gethostname()]
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        parts = [boot, *(Path("/proc/self/ns", kind).readlink() for kind in namespaces)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def interfaces() -> dict[IPv4Interface, str]:
    """The IPv4 addresses that are up, each with its interface's name."""
    up = {name for name, status in psutil.net_if_stats().items() if status.isup}
    return {
        IPv4Interface(f"{each.address}/{each.netmask or 32}"): name.partition(":")[0]
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and name.partition(":")[0] in up
    }


def own_address(given: str) -> str:
    """The IPv4 address that `--address` names."""
    try:
        address = socket.gethostbyname(given)
    except (OSError, UnicodeError):
        raise InputError(f"address: {given!r} is no IPv4 address, nor a name for one") from None
    known = [str(interface.ip) for interface in interfaces()]
    if address not in known:
        raise InputError(f"address: {address} is not this machine's; it has {', '.join(known)}")
    return address


def address_towards(host: str | None) -> str | None:
    """The address from which this machine reaches a host, unless that is loopback. Nothing is sent."""
    with suppress(OSError, UnicodeError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host or "127.0.0.1", 9))
        address: str = probe.getsockname()[0]
        return None if IPv4Address(address).is_loopback else address
    return None


@contextmanager
def free_ports(count: int) -> Iterator[list[int]]:
    """TCP ports that nothing uses, and that no other rank on this machine is given before this exits.

    A held port could not be bound by the trial. So the claim on it is a UDP socket on another number,
    which every worker here sees, and which ends with its process.
    """
    ports: list[int] = []
    start = secrets.randbelow(len(PORTS))
    with ExitStack() as claims:
        for step in range(len(PORTS)):
            port = PORTS[(start + step) % len(PORTS)]
            with suppress(OSError), ExitStack() as attempt, closing(socket.socket()) as probe:
                claim = attempt.enter_context(socket.socket(type=socket.SOCK_DGRAM))
                claim.bind(("127.0.0.1", port + len(PORTS)))
                probe.bind(("", port))
                claims.push(attempt.pop_all())
                ports.append(port)
            if len(ports) == count:
                break
        else:
            raise NasqError(f"too few ports are free from {PORTS[0]} to {PORTS[-1]}")
        yield ports
