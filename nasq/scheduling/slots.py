"""The default number of slots, for each way of starting a worker.

Everything here is a pure function. `gpus` are the worker's GPUs, and `cores` is the number of CPU cores that
it may use.
"""

from typing import NamedTuple

from nasq.model.members import Gpu, Member
from nasq.scheduling.allocation import capacity
from nasq.spec.job import NasJobSpec
from nasq.spec.memory import GB
from nasq.spec.resources import ResourceRequest
from nasq.spec.stages import stages_of

_MOST_LOCAL_CPU_SLOTS = 4
_MEMORY_FOR_A_SLOT, _FEWEST_ON_A_GPU, _MOST_ON_A_GPU = 4 * GB, 8, 16
_MOST_GPU_SLOTS = 96
"""Each slot costs the worker six file descriptors, and a process may usually have only 1,024."""


class Slots(NamedTuple):
    """How many trials a worker runs at once, and how many of those may have no GPU, if not all."""

    total: int
    cpu: int | None = None


def default_worker_slots(gpus: list[Gpu]) -> Slots:
    """Return the slots of `nasq worker`: enough to pack each GPU, and one more for each for CPU trials."""
    if gpus:
        return Slots(len(gpus) + _gpu_slots(gpus), len(gpus))
    return Slots(1)


def default_local_slots(gpus: list[Gpu], cores: int) -> Slots:
    """Return the slots of `nasq.local()`: those of a worker, or without GPUs one for each core, up to 4."""
    if gpus:
        return default_worker_slots(gpus)
    return Slots(min(cores, _MOST_LOCAL_CPU_SLOTS))


def default_run_slots(spec: NasJobSpec, gpus: list[Gpu], cores: int) -> Slots:
    """Return the slots for commands, such as `nasq run`, that start a worker for one job.

    Trials without GPUs get a slot for each core or GPU, whichever are more, and the others get enough to pack
    each GPU. That is cut to what the job can use at once, but never below the replicas of one trial.
    """
    stages = stages_of(spec).values()
    usable = sum(stage.parallel * stage.job.replicas for stage in stages)
    cpu = max(min(usable, max(cores, len(gpus))), *(stage.job.replicas for stage in stages))
    total = cpu
    if any(stage.job.gpu_count for stage in stages):
        total = min(usable, cpu + _gpu_slots(gpus))
    if cpu < total:
        return Slots(total, cpu)
    return Slots(total)


def replicas_at_once(request: ResourceRequest, worker: Member) -> int:
    """Return among how many processes a worker divides its cores, when it runs trials with this request."""
    if worker.cpu_slots is None:
        return worker.slots
    return capacity(request.model_copy(update={"replicas": 1}), [worker]) or 1


def _gpu_slots(gpus: list[Gpu]) -> int:
    each = (min(max(gpu.capacity // _MEMORY_FOR_A_SLOT, _FEWEST_ON_A_GPU), _MOST_ON_A_GPU) for gpu in gpus)
    return max(min(sum(each), _MOST_GPU_SLOTS), len(gpus))
