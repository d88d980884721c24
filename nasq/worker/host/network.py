"""This machine's identity, IP addresses and free ports, which the ranks of a distributed trial need."""

import hashlib
import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path

import psutil

from nasq.errors import InputError, NasqError

PORTS = range(20_000, 25_000)
"""The ports for trials. They lie below those for outgoing connections, which could take a reserved port."""


def this_kernel() -> str:
    """Return an id that all the containers of one host share."""
    return _identity()


def this_network() -> str:
    """Return an id that is the same for processes that share a loopback interface."""
    return _identity("net")


def this_machine() -> str:
    """Return an id that is the same for processes that share loopback and can share memory."""
    return f"{_identity('net', 'ipc', 'pid')}-{os.getuid()}"


def _identity(*namespaces: str) -> str:
    """Return a hash of the Linux boot id and of this process's ids for the given Linux namespaces.

    On other systems, hash the host name instead.
    """
    parts: list[object] = [socket.gethostname()]
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        parts = [boot, *(Path("/proc/self/ns", kind).readlink() for kind in namespaces)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def interfaces() -> dict[IPv4Interface, str]:
    """Return the IPv4 addresses that are up, each with its interface's name."""
    up = {name for name, status in psutil.net_if_stats().items() if status.isup}
    return {
        IPv4Interface(f"{each.address}/{each.netmask or 32}"): name.partition(":")[0]
        for name, addresses in psutil.net_if_addrs().items()
        for each in addresses
        if each.family == socket.AF_INET and name.partition(":")[0] in up
    }


def own_address(given: str) -> str:
    """Resolve `--address` to an IPv4 address, and check that it belongs to this machine."""
    try:
        address = socket.gethostbyname(given)
    except (OSError, UnicodeError):
        raise InputError(f"address: {given!r} is no IPv4 address, nor a name for one") from None
    known = [str(interface.ip) for interface in interfaces()]
    if address not in known:
        raise InputError(f"address: {address} is not this machine's; it has {', '.join(known)}")
    return address


def address_towards(host: str | None) -> str | None:
    """Return the local IP address that this machine would use to reach `host`. No packet is sent.

    Return None if that is a loopback address, or if there is no route.
    """
    with suppress(OSError, UnicodeError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((host or "127.0.0.1", 9))
        address: str = probe.getsockname()[0]
        if IPv4Address(address).is_loopback:
            return None
        return address
    return None


@contextmanager
def free_ports(count: int) -> Iterator[list[int]]:
    """Reserve unused TCP ports, so that no other rank on this machine gets them until the block ends.

    The worker cannot reserve a port by binding it, since the trial could then not bind it. It binds a UDP
    socket at a fixed offset from the port's number instead. Every worker on this machine sees that
    reservation, and it is released if the process dies.
    """
    ports: list[int] = []
    start = secrets.randbelow(len(PORTS))
    with ExitStack() as reservations:
        for step in range(len(PORTS)):
            port = PORTS[(start + step) % len(PORTS)]
            reservation = reservations.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            try:
                reservation.bind(("127.0.0.1", port + len(PORTS)))
                with socket.socket() as probe:
                    probe.bind(("", port))
                ports.append(port)
            except OSError:
                reservation.close()
            if len(ports) == count:
                break
        else:
            raise NasqError(f"too few ports are free from {PORTS[0]} to {PORTS[-1]}")
        yield ports
