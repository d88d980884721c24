"""`Client`, the entry point of the Python API."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from nasq.client.connection import Connection
from nasq.client.job import Job
from nasq.client.lookup import find_job
from nasq.client.workers import read_workers
from nasq.errors import InputError, did_you_mean
from nasq.model.records import WorkerRecord
from nasq.settings import load_settings
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params


class Client:
    """A connection for submitting and finding jobs on a fleet: the workers and coordinators of one Redis.

    Jobs keep running after the client closes or its program exits, unless the client came from
    `nasq.local()`. Close a client with `with` or `close()`.

    Any method of a client or of its jobs raises `UnreachableError` if Redis does not answer, and
    `NasqError` if the client is closed.

    Args:
        redis_url: The URL of the fleet's Redis. The default is `NASQ_REDIS_URL`.

    Raises:
        InputError: The URL is missing or malformed, or a `NASQ_*` setting is invalid.
    """

    def __init__(self, redis_url: str | None = None) -> None:
        settings = load_settings()
        self._connection = Connection(redis_url or settings.fleet_url(), settings)

    def submit(self, spec: NasJobSpec | dict[str, Any] | str | Path, first: Iterable[Params] = ()) -> Job:
        """Start a job, and return without waiting for it.

        Args:
            spec: The job, as a `NasJobSpec`, a dict or the path of a job file.
            first: Architectures to try before any sampled ones. They count towards
                `search.max_trial_count`, and duplicates are dropped.

        Returns:
            The new job.

        Raises:
            InputError: The spec, its code folder, `first` or a job in `warm_start` is invalid, the
                deadline has passed, the job needs more than the embedded fleet has, or its trainers
                could fill the slots in which their latency is to be measured.
        """
        from nasq.client.submit import submit_job  # reading needs none of its imports, which are slow

        return Job(self._connection, submit_job(self._connection, spec, first))

    def job(self, id: str) -> Job:
        """Find a job by its id or its name.

        Args:
            id: The job's id, as in `Job.id` or `nasq list`, or a start of it that no other id has. It may
                also be a name, which means your newest job of that name. If only one other owner has such
                jobs, it means their newest, which can then be read and not changed.

        Returns:
            The job.

        Raises:
            InputError: There is no such job, several ids start that way, or only other owners have that
                name and they are several.
        """
        return Job(self._connection, *find_job(self._connection.ledger.read, id))

    def jobs(self) -> list[Job]:
        """List the jobs.

        Returns:
            Every job, whether it runs or has ended, oldest first.
        """
        return [Job(self._connection, job) for job in self._connection.ledger.read.jobs()]

    def workers(self) -> list[WorkerRecord]:
        """List the live workers.

        Returns:
            A record of each worker, sorted by name. A client from `nasq.local()` lists only its own worker.
        """
        return read_workers(self._connection)

    def drain(self, name: str, undo: bool = False) -> None:
        """Let a worker finish its trials and take no more.

        It holds for every worker of that name, also after a restart, until it is undone.

        Args:
            name: The worker's name, as in `workers()`.
            undo: Whether to let the worker take trials again.

        Raises:
            InputError: No live worker has that name, and none of that name is drained.
        """
        ledger = self._connection.ledger
        names = [member.name for member in ledger.read.fleet().live if member.slots]
        was_draining = False
        if isinstance(name, str) and (undo or name in names):
            was_draining, outbox = ledger.scheduler.drain(name, not undo)
            self._connection.send(outbox)
        if name not in names and not was_draining:
            if names:
                hint = did_you_mean(name, names)
            else:
                hint = "no worker is running"
            raise InputError(f"there is no live worker {name!r}; {hint}")

    def close(self) -> None:
        """Close the connection to Redis. The client's jobs cannot be read through it afterwards.

        A client from `nasq.local()` also stops its fleet and cancels the jobs that still run there.
        """
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def client_on(connection: Connection) -> Client:
    """Return a client that uses an open connection, and closes it. This is no part of the public API."""
    client = Client.__new__(Client)
    client._connection = connection
    return client
