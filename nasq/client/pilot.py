"""Read a pilot's result."""

from nasq.client.job import Job
from nasq.pilot.result import PilotResult, pilot_result


def read_pilot(job: Job) -> PilotResult | None:
    """Return a job's result as a pilot, or None if it is no pilot or has not ended."""
    spec = job.spec
    if not spec.pilot or job.summary().active:
        return None
    return pilot_result(spec, spec.pilot, job.trials(), job.steps)
