"""Tell the ledger how much of each GPU's memory is held outside trials' bookings, as by a colleague's job."""

from collections.abc import Callable, Mapping
from contextlib import suppress

import psutil

from nasq.guard.own_processes import container_around
from nasq.ledger.commands.scheduler import GpuUse, SchedulerOps
from nasq.model.members import WHOLE_GPU, Gpu
from nasq.model.outbox import Outbox
from nasq.policies.foreign_memory import Foreign, estimate
from nasq.worker.gpus.driver import GpuInfo


class ForeignMemory:
    """Compares the driver's readings with the ledger's bookings. `apply` is given the ledger's outboxes."""

    def __init__(self, ledger: SchedulerOps, apply: Callable[[Outbox], None]) -> None:
        self._ledger = ledger
        self._apply = apply

    def measure(
        self, gpus: list[Gpu], read: Callable[[], list[GpuInfo]], own: Mapping[str, int] | None = None
    ) -> dict[str, GpuUse]:
        """Update the estimates for these GPUs from the reading that `read` takes, and return them by GPU id.

        `own` has the shares of a trial that has no process on the GPUs now. They are left out of the result.
        """
        ids, own = [gpu.id for gpu in gpus], own or {}
        before = self._ledger.gpu_use(ids)
        readings = {info.uuid: info for info in read()}
        after = self._ledger.gpu_use(ids)
        uses, changes = {}, {}
        for gpu in gpus:
            load, foreign = after[gpu.id]
            info = readings.get(gpu.id)
            if gpu.ignores_foreign:
                foreign = Foreign()
            elif info and info.used is not None:
                used = info.used
                if info.one_process and info.processes:  # whoever has it leaves nothing for others
                    used = info.memory or used
                # A trial that ended during the reading may still be in it.
                most = max(before[gpu.id].load, load) - own.get(gpu.id, 0)
                if most >= WHOLE_GPU:
                    booked = used + 1
                else:
                    booked = max(most, 0) * gpu.capacity // WHOLE_GPU
                identified = sum(size for pid, size in info.processes if _is_outside_nasq(pid))
                foreign = estimate(foreign, used=used, booked=booked, identified=identified)
            if foreign != after[gpu.id].foreign:
                changes[gpu.id] = foreign
            uses[gpu.id] = GpuUse(load - own.get(gpu.id, 0), foreign)
        if changes:
            self._apply(self._ledger.note_foreign(changes))
        return uses


def _is_outside_nasq(pid: int) -> bool:
    """Whether a process is visible from here, and is under no worker's guard and in no trial's container."""
    with suppress(psutil.Error):
        if container_around(pid):
            return False
        return not any("nasq.guard" in " ".join(each.cmdline()) for each in psutil.Process(pid).parents())
    return False
