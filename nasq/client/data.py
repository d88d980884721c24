"""Send a job's data to the artifact store."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.filesize import decimal

from nasq.client.connection import Connection
from nasq.datasets.source import Source
from nasq.datasets.submit import Submit, forget_uses_without_job, submitting
from nasq.display.progress import transfer_display
from nasq.errors import InputError, NasqError, UnreachableError
from nasq.job_code.credentials import why_left_out_of_data
from nasq.ledger.connection import NoSuchJob
from nasq.model.base import SHARED_FLEET
from nasq.spec.data import StoredData
from nasq.spec.job import NasJobSpec

log = logging.getLogger(__name__)

_MOST_NAMED = 3


@contextmanager
def sending_data(connection: Connection, spec: NasJobSpec, job: str) -> Iterator[None]:
    """Send what the artifact store lacks of a job's data, and note its digests in `spec`.

    The caller stores the spec in the ledger within the block.
    """
    paths = {name: data.path.expanduser().absolute() for name, data in spec.data.items() if data.path}
    with ExitStack() as until_stored:
        if paths:
            with _explained(next(iter(paths)), connection):
                _check_store(connection)
            measured = _measure(connection, spec, paths)
            with _explained(next(iter(paths)), connection):
                forget_failed_submits(connection)
                submit = until_stored.enter_context(
                    submitting(connection.artifacts, job, _name_of(connection))
                )
            for name, path in paths.items():
                data = spec.data[name]
                with _explained(name, connection):
                    if name in measured:
                        data.stored = _send(submit, name, *measured[name])
                    elif data.stored:
                        _reuse(submit, name, path, data.stored)
        for block in spec.stages().values():
            block.sent_data = sorted({each.stored.digest for each in spec.data.values() if each.stored})
            block.worker_data = sorted(name for name, each in spec.data.items() if each.source)
        yield


def forget_failed_submits(connection: Connection) -> None:
    """Let go of the data of this machine's old submits whose jobs never reached the ledger."""

    def has_job(job: str) -> bool:
        try:
            connection.ledger.read.summary(job)
        except NoSuchJob:
            return False
        return True

    forget_uses_without_job(connection.artifacts, _name_of(connection), has_job)


def _name_of(connection: Connection) -> str:
    """Return a name for the ledger. On another machine, the same address may be another Redis."""
    return f"{connection.ledger.address.shown} from {socket.gethostname()}"


def _check_store(connection: Connection) -> None:
    if connection.fleet != SHARED_FLEET:
        return
    recorded = connection.ledger.stores.recorded()
    if recorded and recorded.id != connection.artifacts.read_id():
        raise InputError(
            f"the workers fetch data from {recorded.place}, and {connection.artifacts.shown} here is another "
            "artifact store; set NASQ_ARTIFACTS to the fleet's bucket or shared folder, as on the workers"
        )


def _measure(
    connection: Connection, spec: NasJobSpec, paths: dict[str, Path]
) -> dict[str, tuple[Source, int, int]]:
    """Check all data before any is sent. Return the source, files and size of each that is not reused."""
    forbidden = {
        "NASQ_HOME": connection.settings.home,
        "the artifact store": connection.settings.artifact_folder,
    }
    measured = {}
    for name, path in paths.items():
        if os.path.lexists(path) or not spec.data[name].stored:
            source = Source(path, forbidden, why_left_out_of_data)
            with _explained(name, connection):
                measured[name] = (source, *source.measure())
    return measured


def _send(submit: Submit, name: str, source: Source, files: int, size: int) -> StoredData:
    counted = f"{files:,} files"
    if files == 1:
        counted = "1 file"
    with transfer_display(f"data.{name}: {counted}, {decimal(size)}", size) as transfer:
        stored, sent = submit.send(source, transfer.advance)
        transfer.say(f"data.{name}: stored; {decimal(sent)} had to be sent")
    left_out = sorted(source.left_out.items())
    for path, why in left_out[:_MOST_NAMED]:
        log.warning("Warning: data.%s: %s is left out, since %s", name, path, why)
    if len(left_out) > _MOST_NAMED:
        log.warning("Warning: data.%s: %d more are left out", name, len(left_out) - _MOST_NAMED)
    return stored


def _reuse(submit: Submit, name: str, path: Path, stored: StoredData) -> None:
    if not submit.reuse(stored.digest):
        raise InputError(
            f"{path} does not exist, and the artifact store no longer has what was sent from there"
        )
    log.warning("Warning: data.%s: %s does not exist, so the job gets what was sent from there", name, path)


@contextmanager
def _explained(name: str, connection: Connection) -> Iterator[None]:
    """Give errors their place in the job. A `Source` raises no OSError, so one is the store's."""
    try:
        yield
    except UnreachableError as error:
        raise UnreachableError(f"data.{name}: {error}; submit again to go on where this stopped") from None
    except InputError as error:
        raise InputError(f"data.{name}: {error}") from None
    except NasqError as error:
        raise NasqError(f"data.{name}: {error}") from None
    except OSError as error:
        raise NasqError(
            f"data.{name}: cannot write to {connection.artifacts.shown}: {error.strerror}"
        ) from None
