"""Read a trial's learning curves. Redis holds short ones whole, and the artifact store holds long ones."""

import logging

from nasq.analysis.curves import Points, by_step, unpack
from nasq.client.connection import Connection
from nasq.errors import NasqError

log = logging.getLogger(__name__)


def read_steps(connection: Connection, job: str, trial: int) -> dict[float, dict[str, float]]:
    """Return a trial's metrics by step. If its files cannot be read, warn and return what Redis has."""
    in_redis, files = connection.ledger.read.curves(job, trial)
    whole: Points = {}
    for key in files:
        try:
            whole |= unpack(connection.artifacts.read(key))
        except (NasqError, OSError) as error:
            log.warning(
                "Warning: some steps of trial %d are left out: %s; set NASQ_ARTIFACTS as on its worker",
                trial,
                error,
            )
    return by_step(whole | in_redis)
