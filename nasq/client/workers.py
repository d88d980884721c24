"""Describe a fleet's live workers to users."""

from collections import defaultdict
from contextlib import suppress

from nasq.client.connection import Connection
from nasq.ledger.commands.queries import Queries
from nasq.ledger.connection import NoSuchJob
from nasq.model.fleet import FleetSnapshot
from nasq.model.members import WHOLE_GPU, Gpu
from nasq.model.records import GpuRecord, WorkerRecord
from nasq.spec.resources import ASSET_VERBS


def read_workers(connection: Connection) -> list[WorkerRecord]:
    """Return the live workers by name. The connection of an embedded fleet gets only its own."""
    read, own = connection.ledger.read, connection.fleet
    fleet, depths, bars = read.fleet(), read.depths(own or None), _bars(read)
    records = []
    for worker in sorted(fleet.live, key=lambda member: member.name):
        if not worker.slots or own not in ("", worker.fleet):
            continue
        queues = worker.served_queues(depths)
        troubles = bars[worker.fleet, worker.name] | {
            f"cannot {ASSET_VERBS[each.kind]} a job's {each.kind}: {each.failure}"
            for each in worker.preparing.values()
            if each.failure
        }
        derived = {
            "running": fleet.busy.get(worker.id, 0),
            "gpus": [_gpu_record(gpu, fleet) for gpu in worker.gpus],
            "queues": queues,
            "queue_depths": {queue: depths[queue] for queue in queues},
            "trouble": worker.trouble or "; ".join(sorted(troubles)) or None,
            "takes_trials": not worker.trouble,
        }
        records.append(WorkerRecord.model_validate(dict(worker) | derived))
    return records


def _gpu_record(gpu: Gpu, fleet: FleetSnapshot) -> GpuRecord:
    used, foreign = fleet.loads.get(gpu.id, 0) / WHOLE_GPU, fleet.foreign.get(gpu.id, 0)
    derived = {"used": used, "memory": gpu.capacity or None, "foreign_memory": foreign}
    return GpuRecord.model_validate(dict(gpu) | derived)


def _bars(read: Queries) -> defaultdict[tuple[str, str], set[str]]:
    """Say which jobs each worker is barred from, and why, by its fleet's id and its own name."""
    bars = defaultdict(set)
    for active in read.active():
        with suppress(NoSuchJob):
            for fault in read.summary(active.job).worker_faults:
                if fault.barred:
                    bars[active.fleet, fault.worker].add(
                        f"barred from the {fault.stage} trials of job {active.job}: {fault.reason}"
                    )
    return bars
