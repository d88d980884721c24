"""Watch what a running trial does on this machine's GPUs: the memory that it holds, and on which of them."""

import threading
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import psutil
import pynvml

from nasq.guard.own_processes import is_own
from nasq.model.members import Gpu
from nasq.model.progress import GpuPeak
from nasq.worker.gpus.driver import list_devices, processes_on, used_memory

_READING_SECONDS = 0.5
_READINGS_FOR_EACH_SEARCH = 4
"""After so many readings of the trial's own GPUs, all others are searched for its processes."""
_HOSTS_PID_NAMESPACE = 0xEFFFFFFC
"""The inode of the namespace that Linux starts with."""


class GpuWatch:
    """Asks the driver about this slot's processes, on a thread. `booked` has the ids of the trial's GPUs.

    In a container, the driver's process ids may match none. Then a trial that `has_whole_gpus` is taken to
    hold all that their use has grown by, and any other trial gets no `peak`.

    Attributes:
        unbooked_index: The index of another GPU on which the trial has been seen. Its Python processes cannot
            leave its GPUs (see `runtime/startup/nasq_gpus.py`), but other programs can.
    """

    def __init__(self, booked: Collection[str], *, has_whole_gpus: bool) -> None:
        self._booked = booked
        self._has_whole_gpus = has_whole_gpus
        self._of_processes: GpuPeak | None = None
        self._of_growth: GpuPeak | None = None
        self._stopped = threading.Event()
        self.unbooked_index: int | None = None

    @property
    def peak(self) -> GpuPeak | None:
        """The most memory that the trial has held so far on any one GPU."""
        return self._of_processes or self._of_growth

    def start(self, gpus: list[Gpu]) -> None:
        """Begin to take readings. `gpus` are those of the booked ones that the driver lists."""
        threading.Thread(target=self._watch, args=(gpus,), daemon=True).start()

    def stop(self) -> None:
        """Take no more readings. This does not wait, since a call to a broken driver can hang."""
        self._stopped.set()

    def _watch(self, gpus: list[Gpu]) -> None:
        if not gpus and self._stopped.wait(_READINGS_FOR_EACH_SEARCH * _READING_SECONDS):
            return  # so a short trial without GPUs never opens the driver
        with suppress(pynvml.NVMLError):
            pynvml.nvmlInit()
            try:
                if not gpus:
                    self._search_other_gpus()
                self._read_until_stopped(gpus)
            finally:
                pynvml.nvmlShutdown()

    def _read_until_stopped(self, gpus: list[Gpu]) -> None:
        is_of_slot = lru_cache(maxsize=1024)(is_own)
        handles = {gpu: pynvml.nvmlDeviceGetHandleByUUID(gpu.id) for gpu in gpus}
        at_start = {gpu: used_memory(each) for gpu, each in handles.items()}
        readings = 0
        while not self._stopped.wait(_READING_SECONDS):
            for gpu, handle in handles.items():
                held = sum(size for pid, size in processes_on(handle) if is_of_slot(pid))
                self._of_processes = _higher(self._of_processes, held, gpu)
                if self._has_whole_gpus and not self._of_processes:
                    self._of_growth = _higher(self._of_growth, used_memory(handle) - at_start[gpu], gpu)
            readings += 1
            if not readings % _READINGS_FOR_EACH_SEARCH:
                self._search_other_gpus()

    def _search_other_gpus(self) -> None:
        for info in list_devices():
            if info.uuid not in self._booked and any(_is_the_trials(pid) for pid, _ in info.processes):
                self.unbooked_index = info.index


def _higher(peak: GpuPeak | None, memory: int, gpu: Gpu) -> GpuPeak | None:
    highest = peak.memory if peak else 0
    if memory > highest:
        return GpuPeak(memory=memory, capacity=gpu.capacity)
    return peak


def _is_the_trials(pid: int) -> bool:
    """Whether a process that the driver lists is one of this slot's.

    In a container, the driver may give the host's ids, and one may match by chance. So there, the process
    must also have been started with other GPUs than the trial's.
    """
    if not is_own(pid):
        return False
    with suppress(OSError, psutil.Error):
        if Path("/proc/self/ns/pid").stat().st_ino == _HOSTS_PID_NAMESPACE:
            return True
        env = psutil.Process(pid).environ()
        return "NASQ_GPUS" in env and env.get("CUDA_VISIBLE_DEVICES") != env["NASQ_GPUS"]
    return False
