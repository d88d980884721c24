"""Say what each queued trial of a job waits for. Nothing here does I/O."""

from collections.abc import Hashable

from nasq.model.fleet import FleetSnapshot
from nasq.model.records import JobSummary, TrialRecord
from nasq.scheduling.allocation import allocate, can_serve, on_largest_gpus
from nasq.scheduling.bookings import Bookings
from nasq.scheduling.explain import blocked_stages, foreign_use, shortfall
from nasq.scheduling.fair_share import in_turn
from nasq.spec.job import NasJobSpec
from nasq.spec.memory import describe_memory
from nasq.spec.resources import ResourceRequest
from nasq.spec.stages import stages_of


class WaitingReasons:
    """Explains the waits of one job's trials, from one snapshot of the fleet with its pending queue."""

    def __init__(self, job: JobSummary, spec: NasJobSpec, fleet: FleetSnapshot) -> None:
        self._job, self._fleet = job, fleet
        self._stages = stages_of(spec)
        self._blocked = blocked_stages(job, spec, fleet)
        self._workers = fleet.available_workers(job.fleet)
        self._known: dict[Hashable, str] = {}

    def of(self, trial: TrialRecord) -> str:
        """Say what a queued trial waits for."""
        if trial.suspended and trial.reason:
            return trial.reason
        if self._job.state == "paused":
            return "waits for its job, which is paused"
        reason = self._blocked.get(trial.stage) or self._for_its_turn(trial) or self._for_room(trial)
        if trial.requeued_for:
            return f"{reason}; its last attempt ended: {trial.requeued_for}"
        return reason

    def _for_its_turn(self, trial: TrialRecord) -> str | None:
        """Say what a trial waits for, unless that is room on a worker."""
        stage = self._stages[trial.stage]
        if trial.gate == "gathering":
            replicas = stage.job.replicas
            if replicas == 1:
                return "has its slot, and waits for its worker to answer"
            return f"has its {replicas} slots, and waits for their workers to answer"
        if trial.leased:
            return "waits for its cancelled attempt to stop"
        if trial.failed_on and not trial.requeued_for:
            worker = trial.failed_on[-1]
            return f"waits to be tried on another worker, after this on {worker}: {trial.failed_for}"
        if trial.gate == "held":
            return f"waits for its turn, since {trial.stage}.max_parallel_trial_count is {stage.parallel}"
        if trial.gate == "round":
            return f"waits for round {trial.round} to start; rounds train one at a time"
        return None

    def _for_room(self, trial: TrialRecord) -> str:
        key = (trial.stage, repr(trial.resources), trial.needs_largest_gpu, trial.gate)
        if key not in self._known:
            fleet, request = self._fleet, trial.resources or self._stages[trial.stage].job.resources
            if trial.needs_largest_gpu:
                request = on_largest_gpus(request, fleet.workers(self._job.fleet), fleet.foreign)
            never = None
            if trial.resources:
                never = shortfall(request, fleet.workers(self._job.fleet), fleet.foreign)
            causes = [
                f"waits for {_room(trial, request)}{_with_pools(request)}",
                *self._obstacles(trial, request),
            ]
            if request.exclusive and self._stages[trial.stage].job.exclusive is None:
                causes.append("that is for a timing, and `exclusive: false` takes it beside other trials")
            self._known[key] = never or "; ".join(filter(None, causes))
        return self._known[key]

    def _obstacles(self, trial: TrialRecord, request: ResourceRequest) -> list[str | None]:
        """List what is in a trial's way, other than running trials that take the same resources."""
        fleet, job = self._fleet, self._job
        workers = [worker for worker in self._workers if can_serve(worker, request)]
        rivals = [
            each
            for each in in_turn(fleet.pending)
            if (each.job != job.id or each.kind != trial.stage)
            and (each.job, each.trial) != (job.id, trial.id)
            if any(can_serve(worker, each.request) for worker in workers)
        ]
        ahead = None
        if rivals and rivals[0].job_priority > job.priority:
            ahead = f"job {rivals[0].job} has a higher priority, {rivals[0].job_priority}"
        elif any(each.job_priority < job.priority for each in fleet.preempted):
            ahead = "trials of a lower priority are stopping to make room"
        elif rivals and trial.gate == "parked" and allocate(request, workers, Bookings.of_fleet(fleet)):
            ahead = f"what is free is kept for trial {rivals[0].trial} of job {rivals[0].job}"
        taken = next((worker.name for worker in workers if worker.kernel in fleet.exclusive), None)
        exclusive = None
        if taken:
            exclusive = f"an exclusive trial has the machine of worker {taken}"
        return [ahead, exclusive, foreign_use(request, workers, fleet.foreign)]


def _with_pools(request: ResourceRequest) -> str:
    if not request.cores_and_memory():
        return ""
    return f", with {' and '.join(request.cores_and_memory())}"


def _room(trial: TrialRecord, request: ResourceRequest) -> str:
    labelled = where = ""
    if request.labels:
        labelled = f" with the label {' and '.join(request.labels)}"
        where = f" on a worker{labelled}"
    if request.exclusive:
        return f"a machine{labelled} to itself"
    if request.replicas > 1:
        gpus = ""
        if request.gpu_count:
            gpus = " and their GPUs"
        return f"{request.replicas} slots{gpus}{where} to be free at once"
    if trial.gate != "parked" or not request.gpu_count:
        return f"a free slot{where}"
    if trial.needs_largest_gpu:
        return f"one of the largest GPUs{where}"
    if request.gpu_memory and request.shares_gpu:
        return f"{describe_memory(request.gpu_memory)} of free GPU memory{where}"
    return f"a free GPU{where}"
