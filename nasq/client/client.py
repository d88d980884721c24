"""`Client`, the entry point of the Python API."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from nasq.client.code import pack_code
from nasq.client.connection import Connection
from nasq.client.job import Job
from nasq.client.limits import check_can_start, check_leaves_room
from nasq.client.lookup import find_job
from nasq.client.mistakes import warn_of_likely_mistakes
from nasq.client.pilot import pilot_architectures
from nasq.client.submit import (
    checked_first,
    new_job_id,
    set_owner,
    warm_start_ids,
)
from nasq.client.warm_start import check_not_exhausted, earlier_results
from nasq.errors import InputError, did_you_mean
from nasq.job_code.requirements import name_environments
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.members import WHOLE_GPU, Member
from nasq.ledger.records import GpuRecord, WorkerRecord
from nasq.ledger.snapshot import FleetSnapshot
from nasq.settings import load_settings
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params

log = logging.getLogger(__name__)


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

    @classmethod
    def _over(cls, connection: Connection) -> Self:
        """Create a client that uses an existing connection. Closing the client closes the connection."""
        client = cls.__new__(cls)
        client._connection = connection
        return client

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
        connection = self._connection
        read_from = spec._origin.job if isinstance(spec, NasJobSpec) else None
        spec = NasJobSpec.checked(spec)
        set_owner(spec)
        check_can_start(spec)
        given = checked_first(spec, first)
        given = given or (pilot_architectures(spec, spec.pilot) if spec.pilot else [])
        spec.warm_start = warm_start_ids(spec, connection.ledger.read)
        earlier = earlier_results(spec, connection.ledger.read)
        if earlier and not given:
            check_not_exhausted(spec, earlier)
        connection.admit(spec)
        check_leaves_room(connection, spec)
        for warning in connection.ledger.read.warnings():
            log.warning("Warning: %s", warning)
        code = pack_code(spec, connection.settings)
        warn_of_likely_mistakes(spec)
        with suppress(NoSuchJob):
            if read_from and connection.ledger.read.code_version(read_from).digest != code.digest:
                log.warning(
                    "Warning: this sends the code that is in %s now, which is not what job %s ran. For that, "
                    "set spec.code = job.download(FOLDER, code=True)",
                    spec.code,
                    read_from,
                )
        job = new_job_id()
        name_environments(spec, code, job)
        outbox = connection.ledger.client.create(job, connection.fleet, spec, code, given, earlier)
        connection.send(outbox)
        return Job(connection, job)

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
        fleet, own = self._connection.ledger.read.fleet(), self._connection.fleet
        depths = self._connection.ledger.read.depths(own or None)
        bars = self._bars()
        return [
            _worker_record(worker, fleet, depths, bars[worker.fleet, worker.name])
            for worker in sorted(fleet.live, key=lambda member: member.name)
            if worker.slots and (not own or worker.fleet == own)
        ]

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
            hint = did_you_mean(name, names) if names else "no worker is running"
            raise InputError(f"there is no live worker {name!r}; {hint}")

    def close(self) -> None:
        """Close the connection to Redis. The client's jobs cannot be read through it afterwards.

        A client from `nasq.local()` also stops its fleet and cancels the jobs that still run there.
        """
        self._connection.close()

    def _bars(self) -> defaultdict[tuple[str, str], list[str]]:
        """Say which jobs each worker is barred from, and why, by its fleet's id and its own name."""
        read, bars = self._connection.ledger.read, defaultdict(list)
        for active in read.active():
            with suppress(NoSuchJob):
                for fault in read.summary(active.job).worker_faults:
                    if fault.barred:
                        bars[active.fleet, fault.worker].append(
                            f"barred from the {fault.stage} trials of job {active.job}: {fault.reason}"
                        )
        return bars

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _worker_record(
    worker: Member, fleet: FleetSnapshot, depths: Counter[str], bars: list[str]
) -> WorkerRecord:
    queues = worker.served_queues(depths)
    unbuilt = {
        f"cannot install a job's requirements: {each.cause}" for each in worker.build_failures.values()
    }
    return WorkerRecord(
        name=worker.name,
        host=worker.host,
        nasq_version=worker.nasq_version,
        tools=worker.tools,
        labels=worker.labels,
        reserved=worker.reserved,
        draining=worker.draining,
        slots=worker.slots,
        running=fleet.busy.get(worker.id, 0),
        gpus=[
            GpuRecord(
                id=gpu.id,
                device=gpu.device,
                accelerator=gpu.accelerator,
                used=fleet.loads.get(gpu.id, 0) / WHOLE_GPU,
                memory=gpu.capacity or None,
                foreign_memory=fleet.foreign.get(gpu.id, 0),
                trouble=gpu.trouble,
            )
            for gpu in worker.gpus
        ],
        queues=queues,
        queue_depths={queue: depths[queue] for queue in queues},
        artifacts=worker.artifacts,
        trouble=worker.trouble or "; ".join(sorted([*bars, *unbuilt])) or None,
        takes_trials=not worker.trouble,
        gpu_trouble=worker.gpu_trouble,
    )
