"""Which GPUs a trial gets, and which worker a parked trial goes to. Pure.

Parked trials form one line. Each sets GPUs aside before those behind it are considered, also when it
does not fit yet, so that a stream of smaller trials cannot keep it waiting.
"""

from collections import Counter
from collections.abc import Mapping

from nasq.ledger.members import Fleet, Gpu, Member, Parked
from nasq.spec.trial import Need


def pick_gpus(need: Need, gpus: list[Gpu], loads: Mapping[str, int]) -> list[Gpu] | None:
    """The GPUs for a trial, or None if too few have room. Shares are packed, to keep whole cards free."""
    fitting = [gpu for gpu in _of_its_model(need, gpus) if loads.get(gpu.id, 0) + need.share <= 1000]
    fitting.sort(key=lambda gpu: -loads.get(gpu.id, 0))
    return fitting[: need.cards] if len(fitting) >= need.cards else None


def can_serve(worker: Member, need: Need) -> bool:
    """Whether the worker could run the trial if it had nothing else to do."""
    return need.tool in worker.tools and pick_gpus(need, worker.gpus, {}) is not None


def place_parked(fleet: Fleet) -> list[tuple[Parked, Member]]:
    """The parked trials to send now, each with a worker that has a slot and the GPUs for it."""
    line = _Line(fleet)
    listening = {member.own_queue for member in fleet.live}
    return [
        (parked, worker)
        for parked in fleet.parked
        if (worker := line.seat(parked)) and parked.sent_to not in {*listening, parked.need.queue}
    ]


def loads_ahead_of(job: str, trial: int, rank: int, fleet: Fleet) -> Mapping[str, int]:
    """The GPUs' loads, with what is set aside for the trials that go before this one."""
    line = _Line(fleet)
    for parked in fleet.parked:
        if (parked.job, parked.trial) == (job, trial) or parked.rank > rank:
            break
        line.seat(parked)
    return line.loads


class _Line:
    def __init__(self, fleet: Fleet) -> None:
        self.loads = Counter(fleet.loads)
        self._busy = Counter(fleet.busy)
        self._fleet = fleet

    def seat(self, parked: Parked) -> Member | None:
        """Set GPUs aside for the next in line. Returns their worker if the trial can start now."""
        need = parked.need
        able = [worker for worker in self._fleet.workers(parked.fleet) if can_serve(worker, need)]
        able.sort(key=lambda worker: (worker.own_queue != parked.sent_to, worker.id))
        for worker in able:
            gpus = pick_gpus(need, worker.gpus, self.loads)
            if gpus is not None and self._busy[worker.id] < worker.slots:
                self._busy[worker.id] += 1
                self.loads.update({gpu.id: need.share for gpu in gpus})
                return worker
        nearest_to_free = min(
            (self._least_loaded(need, worker) for worker in able),
            key=lambda gpus: sum(self.loads[gpu.id] for gpu in gpus),
            default=[],
        )
        self.loads.update({gpu.id: need.share for gpu in nearest_to_free})
        return None

    def _least_loaded(self, need: Need, worker: Member) -> list[Gpu]:
        gpus = sorted(_of_its_model(need, worker.gpus), key=lambda gpu: self.loads[gpu.id])
        return gpus[: need.cards]


def _of_its_model(need: Need, gpus: list[Gpu]) -> list[Gpu]:
    return [gpu for gpu in gpus if need.accelerator in (None, gpu.accelerator)]
