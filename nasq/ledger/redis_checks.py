"""Find the Redis settings that put the stored jobs at risk, such as key eviction or no persistence."""

from collections.abc import Mapping
from typing import Any

_NEARLY_FULL = 0.8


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
    return found
