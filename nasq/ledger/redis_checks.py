"""Find the Redis settings that put the stored jobs at risk, such as key eviction or no persistence."""

from collections.abc import Mapping
from typing import Any

_NEARLY_FULL = 0.8
_MOST_OF_THE_MACHINE = _NEARLY_FULL / 2
"""Redis forks to rewrite its append-only file, and can then need twice its memory."""


def risks(info: Mapping[str, Any], address: str) -> list[str]:
    """Return a warning for each risk that the output of Redis's INFO shows."""
    where, found = f"Redis at {address}", []
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        found.append(
            f"{where} evicts keys when it is full ({policy}), which destroys jobs; "
            "set maxmemory-policy noeviction"
        )
    if info.get("evicted_keys"):
        found.append(f"{where} has evicted keys since it started, so jobs may be damaged")
    if not info.get("aof_enabled", True):
        found.append(
            f"{where} keeps nothing on disk but any snapshots, so a restart loses jobs; set appendonly yes"
        )
    if (limit := info.get("maxmemory")) and info["used_memory"] > _NEARLY_FULL * limit:
        found.append(
            f"{where} has used over {_NEARLY_FULL:.0%} of its maxmemory, at which all jobs pause; "
            "raise that, or delete old jobs"
        )
    if (machine := info.get("total_system_memory")) and info["used_memory"] > _MOST_OF_THE_MACHINE * machine:
        found.append(
            f"{where} uses over {_MOST_OF_THE_MACHINE:.0%} of its machine's {machine / 2**30:.1f} GiB of "
            "memory, and can need twice as much while it rewrites its files; delete old jobs, or add memory"
        )
    if info.get("aof_last_bgrewrite_status") == "err":
        found.append(
            f"{where} could not rewrite its append-only file, which therefore keeps growing; "
            "check its machine's free memory and disk"
        )
    return found
