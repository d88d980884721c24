"""Which GPUs a trial gets, and which worker a parked trial goes to. Pure."""

import math
from collections import Counter
from collections.abc import Mapping

from nasq.ledger.members import Fleet, Gpu, Member, Parked
from nasq.spec.trial import Need


def pick_gpus(need: Need, gpus: list[Gpu], loads: Mapping[str, int]) -> list[Gpu] | None:
    """The GPUs for a trial, or None if too few have room. Shares are packed, to keep whole cards free."""
    fitting = [
        gpu
        for gpu in gpus
        if need.accelerator in (None, gpu.accelerator) and loads.get(gpu.id, 0) + need.share <= 1000
    ]
    fitting.sort(key=lambda gpu: -loads.get(gpu.id, 0))
    count = math.ceil(need.gpus)
    return fitting[:count] if len(fitting) >= count else None


def can_serve(worker: Member, need: Need) -> bool:
    """Whether the worker could run the trial if it had nothing else to do."""
    return need.tool in worker.tools and pick_gpus(need, worker.gpus, {}) is not None


def place_parked(fleet: Fleet) -> list[tuple[Parked, Member]]:
    """The parked trials that now fit, in their order, each with a worker that has a slot and the GPUs."""
    loads, busy = Counter(fleet.loads), Counter(fleet.busy)
    placed = []
    for parked in fleet.parked:
        for worker in fleet.workers(parked.fleet):
            if parked.need.tool not in worker.tools or busy[worker.id] >= worker.slots:
                continue
            if (gpus := pick_gpus(parked.need, worker.gpus, loads)) is not None:
                loads.update({gpu.id: parked.need.share for gpu in gpus})
                busy[worker.id] += 1
                placed.append((parked, worker))
                break
    return placed
