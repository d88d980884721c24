"""What a queued trial waits for. Pure."""

from nasq.ledger.members import Member
from nasq.ledger.records import TrialRecord
from nasq.placement import can_serve
from nasq.spec.job import NasJobSpec

NO_COORDINATOR = "no coordinator is running; start one with `nasq coordinator`"


def unserved(spec: NasJobSpec, workers: list[Member]) -> dict[str, str]:
    """The stages that no live worker could run, each with what it needs."""
    return {
        stage: f"needs a worker with {job.describe()}, and "
        + ("no live worker has that" if workers else "no worker is running")
        for stage, job in spec.stages().items()
        if not any(can_serve(worker, job) for worker in workers)
    }


def waits_for(trial: TrialRecord, spec: NasJobSpec) -> str:
    if trial.leased:
        return "waits for its cancelled attempt to stop"
    if trial.gate == "held":
        stage = spec.train if trial.stage == "train" and spec.train else spec.search
        limit = stage.max_parallel_trial_count
        return f"waits for its turn, since {trial.stage}.max_parallel_trial_count is {limit}"
    if trial.gate == "round":
        return f"waits for round {trial.round} to start; rounds train one at a time"
    return "waits for a free GPU" if trial.gate == "parked" else "waits for a free slot"
