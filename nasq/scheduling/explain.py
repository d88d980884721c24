"""Explain why a job or a trial cannot start. Everything here is a pure function."""

from dataclasses import dataclass
from typing import Literal

from nasq.ledger.members import Member
from nasq.ledger.records import JobSummary, TrialRecord
from nasq.scheduling.allocation import ONE_MACHINE_ONLY, can_serve, most_replicas
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.resources import ResourceRequest
from nasq.spec.stages import stages_of


@dataclass(frozen=True)
class Shortage:
    """Why a set of idle workers cannot hold all the replicas of a trial."""

    resource: Literal["tool", "slots", "transport", "gpus"]
    """The first of these that is lacking. `transport`: too few slots can communicate with each other."""
    most_replicas: int
    """How many of the replicas the workers can hold."""


def find_shortage(request: ResourceRequest, workers: list[Member]) -> Shortage | None:
    """Find the resource that the workers lack for a trial even when idle. Return None if the trial fits."""
    most = most_replicas(request, workers)
    if most >= request.replicas:
        return None
    slots = sum(worker.slots for worker in workers if request.tool in worker.tools)
    if slots < request.replicas:
        return Shortage("slots" if slots else "tool", most)
    without_gpus = ResourceRequest(tool=request.tool, replicas=request.replicas)
    fits_without_gpus = most_replicas(without_gpus, workers) >= request.replicas
    return Shortage("gpus" if fits_without_gpus else "transport", most)


def blocked_stages(job: JobSummary, spec: NasJobSpec, workers: list[Member]) -> dict[StageName, str]:
    """Map each stage of a job that the live workers cannot run, or are barred from, to an explanation."""

    def as_seen_by(stage: str, worker: Member) -> Member:
        for fault in job.worker_faults:
            if fault.barred and (fault.stage, fault.worker) == (stage, worker.name) and not worker.trouble:
                return worker.model_copy(update={"trouble": f"its trials fail: {fault.reason}"})
        return worker

    return {
        stage: cause
        for stage, request in spec.stages().items()
        if (cause := shortfall(request, [as_seen_by(stage, worker) for worker in workers]))
    }


def shortfall(request: ResourceRequest, workers: list[Member]) -> str | None:
    """Explain why the workers could not run a trial even if they were idle. Return None if they could."""
    able = [worker for worker in workers if can_serve(worker, request)]
    shortage = find_shortage(request, workers)
    if shortage is None:
        if find_shortage(request, [worker for worker in able if not worker.trouble]) is None:
            return None
        paused = next(worker for worker in able if worker.trouble)
        return f"waits for worker {paused.name}, where {paused.trouble}"
    needs = f"needs {request.replicas} slots at once, each" if request.replicas > 1 else "needs a worker"
    needs += f" with {request.describe()}"
    if trouble := _gpu_trouble(request, workers):
        return f"{needs}, and {trouble}"
    if not able:
        return f"{needs}, and " + ("no live worker has that" if workers else "no worker is running")
    causes = [f"{needs}, and the workers can hold only {shortage.most_replicas}"]
    causes += [f"on {w.name}, {w.alone[request.tool]}" for w in able if request.tool in w.alone][:1]
    transports = {worker.transports.get(request.tool) for worker in able if request.tool not in worker.alone}
    if len(transports) > 1:
        causes.append(f"ranks cannot mix {' and '.join(sorted(map(str, transports)))}")
    if ONE_MACHINE_ONLY in transports and len({worker.machine for worker in able}) > 1:
        causes.append("Open MPI cannot span machines or containers here, so install MPICH for that")
    return "; ".join(causes)


def _gpu_trouble(request: ResourceRequest, workers: list[Member]) -> str | None:
    """Describe the fault of a worker that could run the trial if its GPUs worked, if there is one."""
    for worker in workers:
        broken = [gpu.trouble for gpu in worker.gpus if gpu.trouble]
        if (
            request.gpus
            and request.tool in worker.tools
            and (causes := [*filter(None, [worker.gpu_trouble.get(request.tool)]), *broken])
        ):
            repaired = [gpu.model_copy(update={"trouble": None}) for gpu in worker.gpus]
            unknown = not worker.gpus or any(not gpu.accelerator for gpu in repaired)
            if unknown or can_serve(worker.model_copy(update={"gpus": repaired, "gpu_trouble": {}}), request):
                return f"on worker {worker.name}, {causes[0]}"
    return None


def waits_for(trial: TrialRecord, spec: NasJobSpec) -> str:
    """Say what a queued trial waits for, given that the workers can run its stage."""
    stage = stages_of(spec)[trial.stage]
    request = trial.resources or stage.job
    if trial.gate == "gathering":
        return f"has its {request.replicas} slots, and waits for their workers to answer"
    if trial.leased:
        return "waits for its cancelled attempt to stop"
    if trial.failed_on:
        return f"waits to be tried on another worker, after this on {trial.failed_on[-1]}: {trial.failed_for}"
    if trial.gate == "held":
        return f"waits for its turn, since {trial.stage}.max_parallel_trial_count is {stage.parallel}"
    if trial.gate == "round":
        return f"waits for round {trial.round} to start; rounds train one at a time"
    if request.replicas > 1:
        gpus = " and their GPUs" if request.gpus else ""
        return f"waits for {request.replicas} slots{gpus} to be free at once"
    return "waits for a free GPU" if trial.gate == "parked" and request.gpus else "waits for a free slot"
