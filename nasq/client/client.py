"""The way in from Python."""

import logging
import re
import secrets
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from nasq.client.connection import Connection, pack_code
from nasq.client.job import Job
from nasq.client.submit import checked_first, earlier_results, first_proposals
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.members import FleetSnapshot, Member
from nasq.ledger.records import GpuRecord, WorkerRecord
from nasq.settings import load_settings
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params

log = logging.getLogger(__name__)


class Client:
    """A fleet's producer. Jobs go on when it closes or its program exits.

    `redis_url` defaults to NASQ_REDIS_URL.
    """

    def __init__(self, redis_url: str | None = None) -> None:
        settings = load_settings()
        self._connection = Connection(redis_url or settings.fleet_url(), settings)

    @classmethod
    def _over(cls, connection: Connection) -> Self:
        client = cls.__new__(cls)
        client._connection = connection
        return client

    def submit(self, spec: NasJobSpec | dict[str, Any] | str | Path, first: Iterable[Params] = ()) -> Job:
        """Start a job, from a spec, a dict or a job file. `first` lists architectures to try first."""
        connection = self._connection
        spec = NasJobSpec.checked(spec)
        given = checked_first(spec, first)
        earlier = earlier_results(spec, connection.ledger.read)
        proposals, exhausted = first_proposals(spec, given, earlier)
        connection.admit(spec)
        for warning in connection.ledger.read.warnings():
            log.warning("Warning: %s", warning)
        code = pack_code(spec, connection.settings)
        job = secrets.token_hex(5)
        outbox = connection.ledger.producer.create(
            job, connection.fleet, spec, code, given, proposals, exhausted, earlier
        )
        connection.send(outbox)
        return Job(connection, job)

    def job(self, id: str) -> Job:
        if not isinstance(id, str) or not re.fullmatch(r"[0-9a-f]+", id):
            raise NoSuchJob(id)
        self._connection.ledger.read.summary(id)
        return Job(self._connection, id)

    def jobs(self) -> list[Job]:
        """Every job, oldest first."""
        return [Job(self._connection, job) for job in self._connection.ledger.read.jobs()]

    def workers(self) -> list[WorkerRecord]:
        """The live workers."""
        fleet, own = self._connection.ledger.read.fleet(), self._connection.fleet
        depths = self._connection.ledger.read.depths(own or None)
        return [
            _worker_record(worker, fleet, depths)
            for worker in sorted(fleet.live, key=lambda member: member.name)
            if worker.slots and (not own or worker.fleet == own)
        ]

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _worker_record(worker: Member, fleet: FleetSnapshot, depths: Counter[str]) -> WorkerRecord:
    queues = list(filter(worker.serves, dict.fromkeys([*worker.queues, *depths])))
    return WorkerRecord(
        name=worker.name,
        host=worker.host,
        tools=worker.tools,
        slots=worker.slots,
        running=fleet.busy.get(worker.id, 0),
        gpus=[
            GpuRecord(
                device=gpu.device,
                accelerator=gpu.accelerator,
                used=fleet.loads.get(gpu.id, 0) / 1000,
                trouble=gpu.trouble,
            )
            for gpu in worker.gpus
        ],
        queues=queues,
        queue_depths={queue: depths[queue] for queue in queues},
        artifacts=worker.artifacts,
        trouble=worker.trouble,
        gpu_trouble=worker.gpu_trouble,
    )
