"""Get the secrets for an attempt from the ledger."""

from nasq.model.lease import Lease
from nasq.spec.job import NasJobSpec
from nasq.worker.attempt.launch.processes import Interruption
from nasq.worker.attempt.outcome import outcomes
from nasq.worker.context import WorkerContext


def secrets_for(context: WorkerContext, lease: Lease, spec: NasJobSpec) -> dict[str, str]:
    """Return the values of a job's secrets.

    Raises:
        Interruption: The ledger lacks them. The job is then cancelled, so that it loses no trial.
    """
    if not spec.secrets:
        return {}
    values = context.retry(context.ledger.read.secrets, lease.job)
    if not all(name in values for name in spec.secrets):
        reason = (
            f"the ledger lacks its secrets, as after a restore; `nasq resume {lease.job}` reads them again"
        )
        context.apply(context.retry(context.ledger.client.cancel, lease.job, reason))
        raise Interruption(outcomes.CANCELLED)
    return {name: values[name] for name in spec.secrets}
