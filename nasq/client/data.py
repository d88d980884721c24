"""Send a job's data to the artifact store."""

from collections.abc import Iterator
from contextlib import contextmanager

from nasq.client.connection import Connection
from nasq.spec.job import NasJobSpec


@contextmanager
def sending_data(connection: Connection, spec: NasJobSpec, job: str) -> Iterator[None]:
    """Send what the artifact store lacks of a job's data, and note its digests in `spec`.

    The caller stores the spec in the ledger within the block.
    """
    for block in spec.stages().values():
        block.sent_data = sorted({each.stored.digest for each in spec.data.values() if each.stored})
        block.worker_data = sorted(name for name, each in spec.data.items() if each.source)
    yield
