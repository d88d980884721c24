"""Explain why a job or a trial cannot start. Everything here is a pure function."""

from nasq.ledger.members import Member
from nasq.ledger.records import TrialRecord
from nasq.scheduling.allocation import ONE_MACHINE_ONLY, can_serve, most_replicas
from nasq.spec.job import NasJobSpec
from nasq.spec.trial import ResourceRequest


def unserved(spec: NasJobSpec, workers: list[Member]) -> dict[str, str]:
    """Map each stage that the live workers cannot run to an explanation."""
    return {stage: cause for stage, job in spec.stages().items() if (cause := shortfall(job, workers))}


def shortfall(need: ResourceRequest, workers: list[Member]) -> str | None:
    """Explain why the workers could not run a trial even if they were idle. Return None if they could."""
    able = [worker for worker in workers if can_serve(worker, need)]
    needs = f"needs {need.replicas} slots at once, each" if need.replicas > 1 else "needs a worker"
    needs += f" with {need.describe()}"
    if most_replicas(need, able) < need.replicas and (trouble := _gpu_trouble(need, workers)):
        return f"{needs}, and {trouble}"
    if not able:
        return f"{needs}, and " + ("no live worker has that" if workers else "no worker is running")
    if (most := most_replicas(need, able)) >= need.replicas:
        if most_replicas(need, [worker for worker in able if not worker.trouble]) >= need.replicas:
            return None
        return next(
            f"waits for worker {worker.name}, where {worker.trouble}" for worker in able if worker.trouble
        )
    causes = [f"{needs}, and the workers can hold only {most}"]
    causes += [f"on {w.name}, {w.alone[need.tool]}" for w in able if need.tool in w.alone][:1]
    transports = {worker.transports.get(need.tool) for worker in able if need.tool not in worker.alone}
    if len(transports) > 1:
        causes.append(f"ranks cannot mix {' and '.join(sorted(map(str, transports)))}")
    if ONE_MACHINE_ONLY in transports and len({worker.machine for worker in able}) > 1:
        causes.append("Open MPI cannot span machines or containers here, so install MPICH for that")
    return "; ".join(causes)


def _gpu_trouble(need: ResourceRequest, workers: list[Member]) -> str | None:
    """Describe the fault of a worker that could run the trial if its GPUs worked, if there is one."""
    for worker in workers:
        broken = [gpu.trouble for gpu in worker.gpus if gpu.trouble]
        if (
            need.gpus
            and need.tool in worker.tools
            and (causes := [*filter(None, [worker.gpu_trouble.get(need.tool)]), *broken])
        ):
            repaired = [gpu.model_copy(update={"trouble": None}) for gpu in worker.gpus]
            unknown = not worker.gpus or any(not gpu.accelerator for gpu in repaired)
            if unknown or can_serve(worker.model_copy(update={"gpus": repaired, "gpu_trouble": {}}), need):
                return f"on worker {worker.name}, {causes[0]}"
    return None


def waits_for(trial: TrialRecord, spec: NasJobSpec) -> str:
    """Say what a queued trial waits for, given that the workers can run its stage."""
    need = spec.stages()[trial.stage]
    if trial.gate == "gathering":
        return f"has its {need.replicas} slots, and waits for their workers to answer"
    if trial.leased:
        return "waits for its cancelled attempt to stop"
    if trial.gate == "held":
        stage = spec.train if trial.stage == "train" and spec.train else spec.search
        limit = stage.max_parallel_trial_count
        return f"waits for its turn, since {trial.stage}.max_parallel_trial_count is {limit}"
    if trial.gate == "round":
        return f"waits for round {trial.round} to start; rounds train one at a time"
    if need.replicas > 1:
        return f"waits for {need.replicas} slots{' and their GPUs' if need.gpus else ''} to be free at once"
    return "waits for a free GPU" if trial.gate == "parked" and need.gpus else "waits for a free slot"
