"""Read a trial's learning curves. Redis holds short ones whole, and the artifact store holds long ones."""

from nasq.analysis.curves import by_step, read_files
from nasq.client.connection import Connection


def read_steps(connection: Connection, job: str, trial: int) -> dict[float, dict[str, float]]:
    """Return a trial's metrics by step. If its files cannot be read, warn and return what Redis has."""
    in_redis, files = connection.ledger.read.curves(job, trial)
    return by_step(read_files(files, lambda key: connection.artifacts.read(key), trial) | in_redis)
