"""The CPU time of a whole tree of processes, from Linux's performance counters.

Sums over /proc miss the short processes whose parents do not wait for them. This counter misses none.
"""

import ctypes
import os
import platform
import struct

_PERF_EVENT_OPEN = {"x86_64": 298, "aarch64": 241}
_SOFTWARE, _TASK_CLOCK = 1, 1
_DISABLED, _INHERIT, _ENABLE_ON_EXEC = 1 << 0, 1 << 1, 1 << 12
_ATTRIBUTES = struct.Struct("=IIQ24xQ16x")
"""The first version of `perf_event_attr`: its type, size, config and flags, and zeros for the rest."""
_CLOSE_ON_EXEC = 8


class CpuClock:
    """Counts each program that this thread starts from now on, with all that descends from it."""

    def __init__(self) -> None:
        flags = _DISABLED | _INHERIT | _ENABLE_ON_EXEC
        attributes = ctypes.create_string_buffer(
            _ATTRIBUTES.pack(_SOFTWARE, _ATTRIBUTES.size, _TASK_CLOCK, flags)
        )
        this_thread, any_cpu, no_group = 0, -1, -1
        rest = map(ctypes.c_long, (this_thread, any_cpu, no_group, _CLOSE_ON_EXEC))
        libc = ctypes.CDLL(None, use_errno=True)
        self._counter = libc.syscall(_PERF_EVENT_OPEN[platform.machine()], attributes, *rest)
        if self._counter < 0:
            raise OSError(ctypes.get_errno(), f"perf_event_open: {os.strerror(ctypes.get_errno())}")

    def seconds(self) -> float:
        return struct.unpack("=Q", os.read(self._counter, 8))[0] / 1e9

    def close(self) -> None:
        os.close(self._counter)
