"""Explain why the workers cannot run a trial, even if they had no other. Nothing here does I/O."""

from collections.abc import Mapping

from nasq.model.fleet import FleetSnapshot
from nasq.model.members import Member
from nasq.model.records import JobSummary
from nasq.scheduling.allocation import (
    ONE_MACHINE_ONLY,
    builders,
    can_hold,
    can_serve,
    most_replicas,
    suitable_gpus,
)
from nasq.scheduling.bookings import share_of
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.memory import MB, describe_memory
from nasq.spec.resources import ResourceRequest


def blocked_stages(job: JobSummary, spec: NasJobSpec, fleet: FleetSnapshot) -> dict[StageName, str]:
    """Map each stage of a job that the live workers cannot run, or are barred from, to an explanation."""

    def as_seen_by(stage: str, worker: Member) -> Member:
        for fault in job.worker_faults:
            if fault.barred and (fault.stage, fault.worker) == (stage, worker.name) and not worker.trouble:
                return worker.model_copy(update={"trouble": f"its trials fail: {fault.reason}"})
        return worker

    blocked = {}
    for stage, request in spec.stages().items():
        workers = [as_seen_by(stage, worker) for worker in fleet.workers(job.fleet)]
        cause = shortfall(request, workers, fleet.foreign)
        if cause:
            blocked[stage] = cause
    return blocked


def shortfall(request: ResourceRequest, workers: list[Member], foreign: Mapping[str, int]) -> str | None:
    """Explain why the workers could not run a trial even if they were idle. Return None if they could.

    `foreign` has the bytes of each GPU's memory that programs outside nasq hold.
    """
    if request.assets and not can_hold(request, workers):
        unready = [worker for worker in builders(request, workers) if not can_serve(worker, request)]
        workers = [worker.as_if_built(request) for worker in workers]
        if can_hold(request, workers):
            return _waits_for_assets(request, unready)
    able = [worker for worker in workers if can_serve(worker, request)]
    if can_hold(request, workers):
        willing = [worker for worker in able if not worker.trouble]
        if can_hold(request, willing, foreign):
            return None
        if can_hold(request, willing):
            cause = foreign_use(request, willing, foreign) or "processes outside nasq hold too much of it"
            return f"waits for GPU memory, since {cause}"
        paused = next(worker for worker in able if worker.trouble)
        if paused.draining:
            return f"waits for worker {paused.name}, which is drained; `nasq drain --undo` brings it back"
        return f"waits for worker {paused.name}, where {paused.trouble}"
    if request.replicas > 1:
        needs = f"needs {request.replicas} slots at once, each"
    else:
        needs = "needs a worker"
    needs += f" with {request.describe()}"
    trouble = _gpu_trouble(request, workers)
    if trouble:
        return f"{needs}, and {trouble}"
    if not workers:
        return f"{needs}, and no worker is running"
    if not able:
        lack = _near_miss(request, workers) or "no live worker has that"
        return f"{needs}, and {lack}"
    environment = request.environment
    causes = [f"{needs}, and the workers can hold only {most_replicas(request, workers)}"]
    for worker in able:
        if environment in worker.alone:
            causes.append(f"on {worker.name}, {worker.alone[environment]}")
            break
    transports = {worker.transports.get(environment) for worker in able if environment not in worker.alone}
    if len(transports) > 1:
        causes.append(f"ranks cannot mix {' and '.join(sorted(map(str, transports)))}")
    if ONE_MACHINE_ONLY in transports and len({worker.machine for worker in able}) > 1:
        causes.append("Open MPI cannot span machines or containers here, so install MPICH for that")
    return "; ".join(causes)


def _waits_for_assets(request: ResourceRequest, unready: list[Member]) -> str:
    """Say what one of these workers is preparing, and how far it is. Prefer one that has not failed."""
    worker = min(unready, key=lambda each: each.failed_asset(request) is not None)
    failed = worker.failed_asset(request)
    if failed:
        cause = worker.preparing[failed.name].failure
        return f"waits for its {failed.kind}, which worker {worker.name} cannot {failed.verb}: {cause}"
    tasks = []
    for asset in request.assets:
        if not worker.has(asset.name):
            task, status = f"{asset.verb} its {asset.kind}", worker.preparing.get(asset.name)
            if status and status.progress:
                task += f" ({status.progress})"
            tasks.append(task)
    return f"waits for worker {worker.name} to {' and '.join(dict.fromkeys(tasks))}"


def describe_pools(worker: Member) -> str:
    noun = "core" if worker.cores.size == 1 else "cores"
    return f"{worker.cores.size} {noun} and {describe_memory(worker.memory.size * MB)} of memory"


def _gpu_trouble(request: ResourceRequest, workers: list[Member]) -> str | None:
    """Describe the fault of a worker that could run the trial if its GPUs worked, if there is one."""
    if not request.gpu_count:
        return None
    for worker in workers:
        troubles = [worker.gpu_trouble.get(request.environment), *(gpu.trouble for gpu in worker.gpus)]
        causes = [trouble for trouble in troubles if trouble]
        if causes and worker.has(request.environment):
            repaired = [gpu.model_copy(update={"trouble": None}) for gpu in worker.gpus]
            unknown = not worker.gpus or any(not gpu.accelerator for gpu in repaired)
            if unknown or can_serve(worker.model_copy(update={"gpus": repaired, "gpu_trouble": {}}), request):
                return f"on worker {worker.name}, {causes[0]}"
    return None


def _near_miss(request: ResourceRequest, workers: list[Member]) -> str | None:
    """Say what keeps a trial from the workers that lack only memory or cores, or are reserved."""
    any_size = request.model_copy(update={"cpus": None, "memory": None})
    too_small = [worker for worker in workers if can_serve(worker, any_size)]
    if too_small:
        largest = max(
            too_small, key=lambda each: min(pool.size / need for pool, need in each.pool_needs(request))
        )
        return f"worker {largest.name} has only {describe_pools(largest)}"
    if request.gpu_memory:
        any_memory = request.model_copy(update={"gpu_memory": None, "gpus": request.gpus or 1})
        able = [worker for worker in workers if can_serve(worker, any_memory)]
        sizes = [gpu.capacity for worker in able for gpu in suitable_gpus(any_memory, worker)]
        if sizes and not any(sizes):
            return "no GPU's memory is known; declare it with `nasq worker --gpu-memory`"
        if sizes and max(sizes) < request.gpu_memory:
            return f"the largest GPU that it may use has {describe_memory(max(sizes))}"
    for worker in workers:
        if worker.reserved and can_serve(worker.model_copy(update={"reserved": False}), request):
            return f"worker {worker.name} is reserved for trials with the label {' or '.join(worker.labels)}"
    return None


def foreign_use(request: ResourceRequest, workers: list[Member], foreign: Mapping[str, int]) -> str | None:
    """Describe a GPU that a trial could use, were it not for programs outside nasq. None if there is none."""
    if not foreign:
        return None
    for worker in workers:
        if not can_serve(worker, request):
            continue
        for gpu in suitable_gpus(request, worker):
            held = foreign.get(gpu.id, 0)
            wanted = share_of(request, gpu, held)
            if wanted.share > wanted.limit:
                amount = f"{describe_memory(held)} of the {describe_memory(gpu.memory or 0)}"
                return (
                    f"processes outside nasq hold {amount} of GPU {gpu.device[:12]} on worker {worker.name}"
                )
    return None
