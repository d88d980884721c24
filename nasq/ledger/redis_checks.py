"""Find the Redis settings that put the stored jobs at risk, such as key eviction or no persistence."""

from collections.abc import Mapping
from typing import Any

from nasq.errors import NasqError

_NEARLY_FULL = 0.8
_MOST_OF_THE_MACHINE = _NEARLY_FULL / 2
"""Redis forks to rewrite its append-only file, and can then need twice its memory."""
_NEARLY_EXPIRED = 0.1
"""A certificate that is renewed by a program has a third of its time left then, and so draws no warning."""


def refuse_eviction(info: Mapping[str, Any], address: str) -> None:
    """Raise if the output of INFO shows that Redis deletes the keys of jobs when it is full."""
    if _evicts_any_key(info) and info.get("maxmemory") != 0:  # a hosted Redis may not show its limit
        raise NasqError(
            f"Redis at {address} evicts keys when it is full ({info['maxmemory_policy']}), which destroys "
            "jobs, so nothing was stored; set maxmemory-policy noeviction"
        )


def refuse_no_persistence(info: Mapping[str, Any], address: str) -> None:
    """Raise if INFO and the setting `save` show that Redis has no append-only file, snapshot or replica."""
    if not info.get("aof_enabled") and info.get("save") == "" and not info.get("connected_slaves"):
        raise NasqError(
            f"Redis at {address} keeps nothing on disk, and loses every job when it restarts, "
            "so nothing was stored; set appendonly yes"
        )


def _evicts_any_key(info: Mapping[str, Any]) -> bool:
    """The `volatile-*` policies evict only keys that expire, and no key of a job does."""
    return str(info.get("maxmemory_policy")).startswith("allkeys")


def risks(info: Mapping[str, Any], address: str) -> list[str]:
    """Return a warning for each risk that the output of Redis's INFO shows."""
    where, found = f"Redis at {address}", []
    if _evicts_any_key(info):
        found.append(
            f"{where} evicts keys when it reaches a maxmemory ({info['maxmemory_policy']}), which destroys "
            "jobs; set maxmemory-policy noeviction"
        )
    if info.get("evicted_keys"):
        found.append(f"{where} has evicted keys since it started, so jobs may be damaged")
    if not info.get("aof_enabled", True):
        found.append(
            f"{where} keeps nothing on disk but any snapshots, so a crash loses all since the last one; "
            "set appendonly yes"
        )
    limit = info.get("maxmemory")
    if limit and info["used_memory"] > _NEARLY_FULL * limit:
        found.append(
            f"{where} has used over {_NEARLY_FULL:.0%} of its maxmemory, at which all jobs pause; "
            "raise that, or delete old jobs"
        )
    machine = info.get("total_system_memory")
    if machine and info["used_memory"] > _MOST_OF_THE_MACHINE * machine:
        found.append(
            f"{where} uses over {_MOST_OF_THE_MACHINE:.0%} of its machine's {machine / 2**30:.1f} GiB of "
            "memory, and can need twice as much while it rewrites its files; delete old jobs, or add memory"
        )
    if info.get("aof_last_bgrewrite_status") == "err":
        found.append(
            f"{where} could not rewrite its append-only file, which therefore keeps growing; "
            "check its machine's free memory and disk"
        )
    if info.get("certificate_left", 1) < _NEARLY_EXPIRED:
        found.append(
            f"the certificate of {where} expires soon; run `make up` on the fleet's first machine to renew it"
        )
    return found
