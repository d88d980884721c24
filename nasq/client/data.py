"""Send a job's data to the artifact store."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.filesize import decimal

from nasq.client.connection import Connection
from nasq.datasets.objects import DataObjects
from nasq.datasets.source import Source
from nasq.datasets.upload import Upload
from nasq.display.progress import transfer_display
from nasq.errors import InputError
from nasq.spec.job import NasJobSpec


@contextmanager
def sending_data(connection: Connection, spec: NasJobSpec, job: str) -> Iterator[None]:
    """Send what the artifact store lacks of a job's data, and note its digests in `spec`.

    The caller stores the spec in the ledger within the block.
    """
    for name, data in spec.data.items():
        if data.path:
            forbidden = {"NASQ_HOME": connection.settings.home}
            source = Source(data.path.expanduser().absolute(), forbidden, lambda path, start: None)
            try:
                files, size = source.measure()
                with transfer_display(f"data.{name}: {files:,} files, {decimal(size)}", size) as advance:
                    data.stored = Upload(DataObjects(connection.artifacts), source, advance).run()
            except InputError as error:
                raise InputError(f"data.{name}: {error}") from None
    for block in spec.stages().values():
        block.sent_data = sorted({each.stored.digest for each in spec.data.values() if each.stored})
        block.worker_data = sorted(name for name, each in spec.data.items() if each.source)
    yield
