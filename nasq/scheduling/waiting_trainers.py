"""Find out whether trainers that wait for their latency could leave no room to measure it.

Such a trainer keeps its slot and GPUs while it waits, so the job would then never end. Nothing here does I/O.
"""

from collections.abc import Sequence

from nasq.model.members import Member
from nasq.scheduling.allocation import allocate
from nasq.scheduling.bookings import Bookings
from nasq.spec.job import NasJobSpec
from nasq.spec.resources import ResourceRequest
from nasq.spec.trial import TrialJobSpec


def could_deadlock(spec: NasJobSpec, others: Sequence[NasJobSpec], workers: list[Member]) -> bool:
    """Return whether a job's waiting trainers, with those of `others`, could keep out its measure trials.

    This is False if the workers cannot run a measure trial at all, since the job then waits for another.
    """
    if not (spec.measure and spec.measures_on_request):
        return False
    measure, workers = _once_built(spec.measure.job, workers)
    booked, trainers, left = Bookings(), [], []
    if not allocate(measure, workers, booked):
        return False
    for each in (spec, *others):
        if each.measures_on_request:
            trainer, workers = _once_built(each.search.job, workers)
            at_once = min(each.search.max_parallel_trial_count, each.most_search_trials()) * trainer.replicas
            trainers.append(trainer.model_copy(update={"replicas": 1}))
            left.append(at_once)
    # At worst, each trainer goes to the machine on which a measure trial would have run.
    while True:
        room = allocate(measure, workers, booked)
        if not room:
            return True
        machine = room[0].worker.kernel
        nearby = [worker for worker in workers if worker.kernel == machine]
        for index, trainer in enumerate(trainers):
            place = allocate(trainer, [room[0].worker], booked) or allocate(trainer, nearby, booked)
            if place and left[index]:
                booked.add(trainer, place)
                left[index] -= 1
                break
        else:
            return False


def _once_built(job: TrialJobSpec, workers: list[Member]) -> tuple[ResourceRequest, list[Member]]:
    """Return a stage's request, and the workers as they are once they have prepared its assets."""
    request = job.resources
    return request, [worker.as_if_built(request) for worker in workers]
