"""The default number of slots (trials that a worker runs at once), for each way of starting a worker.

Everything here is a pure function. `gpus` is the number of the worker's GPUs, and `cores` the number of CPU
cores that it may use.
"""

from nasq.spec.job import NasJobSpec
from nasq.spec.stages import stages_of

_MOST_LOCAL_CPU_SLOTS = 4


def default_worker_slots(gpus: int) -> int:
    """Return how many trials `nasq worker` runs at once by default: one per GPU, or one without GPUs."""
    return gpus or 1


def default_local_slots(gpus: int, cores: int) -> int:
    """Return the default number of slots for `nasq.local()`: one per GPU, or else per core (up to 4)."""
    return gpus or min(cores, _MOST_LOCAL_CPU_SLOTS)


def default_run_slots(spec: NasJobSpec, gpus: int, cores: int) -> int:
    """Return the default number of slots for commands, such as `nasq run`, that start a worker for one job.

    That is a slot for each core or GPU, whichever are more, up to the number that the job can use at once.
    Each replica of a trial needs a slot, so it is never less than the most replicas that one trial has.
    """
    stages = stages_of(spec).values()
    usable = sum(stage.parallel * stage.job.replicas for stage in stages)
    largest_gang = max(stage.job.replicas for stage in stages)
    return max(min(usable, max(cores, gpus)), largest_gang)
