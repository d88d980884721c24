"""A fleet in memory that the pure scheduler drives, with rules of its own for what fits where."""

from collections import Counter
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations, count

from hypothesis import strategies as st

from nasq.model.fleet import Booking, FleetSnapshot, PendingTrial, RunningTrial
from nasq.model.members import Gpu, Member, Pool
from nasq.scheduling.fair_share import in_turn
from nasq.scheduling.pending import place_pending
from nasq.spec.resources import ResourceRequest

GB = 2**30
MODELS = {24: "l4", 48: "l40s", 80: "h100"}
MACHINES = {"x": (4, 64), "y": (8, 16), "z": (12, 48)}
"""Each machine's cores and GB of main memory, which its workers share."""


def worker(name, slots, sizes=(), machine=None, labels=(), reserved=False, cpu_slots=None):
    gpus = [
        Gpu(id=f"{name}:{index}", device=str(index), memory=size * GB, accelerator=MODELS[size])
        for index, size in enumerate(sizes)
    ]
    where = dict.fromkeys(("host", "machine", "kernel"), machine or name)
    limits = {"slots": slots, "cpu_slots": cpu_slots, "reserved": reserved and bool(labels)}
    cores, memory = MACHINES.get(machine, (8, 32))
    limits["cores"] = Pool(id=f"cores-{where['kernel']}", size=cores)
    limits["memory"] = Pool(id=f"memory-{where['kernel']}", size=memory * 1024)
    return Member(id=name, name=name, fleet="", tools=["custom"], gpus=gpus, labels=labels, **where, **limits)


_labels = st.sampled_from([[], [], [], ["data"], ["data", "fast"]])
_worker = st.tuples(
    st.integers(1, 5),
    st.lists(st.sampled_from(list(MODELS)), max_size=3),
    st.sampled_from("xyz"),
    _labels,
    st.booleans(),
    st.sampled_from([None, None, 1]),
)
fleets = st.lists(_worker, min_size=1, max_size=4).map(
    lambda shapes: [worker(f"w{index}", *shape) for index, shape in enumerate(shapes)]
)
_gpus = st.sampled_from(
    [
        {},
        *({"gpus": gpus} for gpus in (0.25, 0.5, 1, 2)),
        *({"gpu_memory": size * GB} for size in (6, 13, 20, 40)),
        {"gpus": 1, "gpu_memory": 40 * GB},
        {"gpus": 1, "accelerator": ["l4", "h100"]},
    ]
)
requests = st.builds(
    lambda gpus, **more: ResourceRequest(**gpus, **more),
    _gpus,
    replicas=st.sampled_from([1, 1, 1, 2, 3]),
    labels=_labels,
    cpus=st.sampled_from([None, None, 1, 3, 6]),
    memory=st.sampled_from([None, None, 7 * GB, 20 * GB]),
    exclusive=st.sampled_from([False] * 9 + [True]),
)


@dataclass(eq=False)
class Trial:
    job: str
    id: int
    request: ResourceRequest
    priority: int
    is_search: bool = True
    started_at: int | None = None
    places: list = field(default_factory=list)
    """A worker and a list of its GPUs for each replica."""
    bookings: list = field(default_factory=list)


def memory_taken(request, gpu):
    return max(Fraction(min(request.gpus, 1)) * gpu.memory, request.gpu_memory or 0)


def suits(request, worker, gpus):
    """Whether a replica may run on these GPUs of a worker, whatever else runs there."""
    return (
        set(request.labels) <= set(worker.labels)
        and (request.labels or not worker.reserved)
        and (request.cpus or 0) <= worker.cores.size
        and (request.memory or 0) <= worker.memory.size * 2**20
        and len(set(gpus)) == (max(int(request.gpus), 1) if request.gpus or request.gpu_memory else 0)
        and all(gpu in worker.gpus and memory_taken(request, gpu) <= gpu.memory for gpu in gpus)
        and all(not request.accelerator or gpu.accelerator in request.accelerator for gpu in gpus)
    )


def is_overbooked(replicas):
    """`replicas` has the trial, the worker and the GPUs of each."""
    slots, cpu_slots, memory, trials = Counter(), Counter(), Counter(), {}
    cores, main_memory = Counter(), Counter()
    for trial, worker, gpus in replicas:
        cores[worker.kernel] += trial.request.cpus or 0
        main_memory[worker.kernel] += trial.request.memory or 0
        if (
            cores[worker.kernel] > worker.cores.size
            or main_memory[worker.kernel] > worker.memory.size * 2**20
        ):
            return True
        slots[worker.id] += 1
        cpu_slots[worker.id] += not gpus
        memory.update({gpu: memory_taken(trial.request, gpu) for gpu in gpus})
        trials.setdefault(worker.kernel, set()).add(trial)
        if slots[worker.id] > worker.slots or cpu_slots[worker.id] > (worker.cpu_slots or worker.slots):
            return True
    shared = [trial for each in trials.values() if len(each) > 1 for trial in each]
    return any(taken > gpu.memory for gpu, taken in memory.items()) or any(
        t.request.exclusive for t in shared
    )


def replicas_of(trials):
    return [(trial, *place) for trial in trials for place in trial.places]


def places_for(request, workers):
    choices = ((w, gpus) for w in workers for n in range(3) for gpus in combinations(w.gpus, n))
    return [place for place in choices if suits(request, *place)]


def fits(trial, workers, running, fleet=None):
    """Try every way of placing a trial's replicas beside the running trials.

    They may share a GPU only if the `fleet`, by default the workers, has too few even when it is idle.
    """

    def is_allowed(replicas, may_double):
        own = [gpu for each, _, gpus in replicas if each is trial for gpu in gpus]
        return not is_overbooked(replicas) and (may_double or len(set(own)) == len(own))

    def can_add(replicas, places, left, may_double):
        options = (([*replicas, (trial, *place)], places[index:]) for index, place in enumerate(places))
        return not left or any(
            is_allowed(more, may_double) and can_add(more, rest, left - 1, may_double)
            for more, rest in options
        )

    request = trial.request
    has_too_few = not can_add([], places_for(request, fleet or workers), request.replicas, may_double=False)
    return can_add(replicas_of(running), places_for(request, workers), request.replicas, has_too_few)


class Model:
    def __init__(self, workers):
        self.workers, self.waiting, self.running, self.preempted = workers, [], [], []
        self.now, self._ids, self._last_start = 1, count(1), Counter()

    def submit(self, job, request, priority=0, is_search=True):
        self.waiting.append(Trial(job, next(self._ids), request, priority, is_search))
        return self.waiting[-1]

    def end(self, trial):
        self.running.remove(trial)
        self.preempted = [each for each in self.preempted if each is not trial]

    def place(self):
        """Start all that the scheduler places, and return those trials."""
        by_id, started = {trial.id: trial for trial in self.waiting}, []
        for pending, allocations in place_pending(self.snapshot())[0]:
            self.waiting.remove(trial := by_id[pending.trial])
            for worker, shares in allocations:
                gpus, by_gpu = {gpu.id: gpu for gpu in worker.gpus}, {each.id: each.share for each in shares}
                trial.places.append((worker, [gpus[id] for id in by_gpu]))
                pools = {pool.id: amount for pool, amount in worker.pool_needs(trial.request)}
                trial.bookings.append(
                    Booking(worker=worker.id, shares=by_gpu, pools=pools, exclusive=trial.request.exclusive)
                )
            trial.started_at = self._last_start[trial.job] = self.now
            started.append(trial)
        self.running += started
        return started

    def in_turn(self):
        by_id = {trial.id: trial for trial in self.waiting}
        return [by_id[pending.trial] for pending in in_turn(self.snapshot().pending)]

    def snapshot(self):
        replicas, loads, pools = replicas_of(self.running), Counter(), Counter()
        for booking in (booking for trial in self.running for booking in trial.bookings):
            loads.update(booking.shares)
            pools.update(booking.pools)
        held = Counter(trial.job for trial, _, _ in replicas)
        pending = [
            PendingTrial(
                job=trial.job,
                fleet="",
                trial=trial.id,
                job_priority=trial.priority,
                priority=0,
                slots_held=held[trial.job],
                last_start=self._last_start[trial.job],
                request=(text := trial.request.model_dump_json()),
                kind=text,
            )
            for trial in self.waiting
        ]
        return FleetSnapshot(
            live=self.workers,
            pending=pending,
            busy=Counter(worker.id for _, worker, _ in replicas),
            busy_without_gpus=Counter(worker.id for _, worker, gpus in replicas if not gpus),
            loads=loads,
            pools=pools,
            exclusive=Counter(worker.kernel for trial, worker, _ in replicas if trial.request.exclusive),
            preempted=[booking for trial in self.preempted for booking in trial.bookings],
        )

    def candidates(self):
        return [
            RunningTrial(
                job=trial.job,
                trial=trial.id,
                attempt=1,
                job_priority=trial.priority,
                is_search=trial.is_search,
                started_at=trial.started_at,
                bookings=trial.bookings,
            )
            for trial in self.running
            if trial not in self.preempted
        ]
