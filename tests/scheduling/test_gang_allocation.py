"""Which workers and GPUs the replicas of a gang get."""

from nasq.model.fleet import FleetSnapshot, PendingTrial
from nasq.model.members import Gpu, Member
from nasq.scheduling.allocation import most_replicas
from nasq.scheduling.pending import place_pending
from nasq.spec.resources import ResourceRequest


def worker(name, slots, devices="", machine=None, **more):
    machine = machine or name
    gpus = [Gpu(id=f"{machine}:{device}", device=device) for device in devices]
    return Member(
        id=name,
        name=name,
        host=machine,
        machine=machine,
        fleet="",
        slots=slots,
        tools=["custom"],
        gpus=gpus,
        **more,
    )


def placed(workers, *needs):
    queue = [
        PendingTrial(
            job="job", fleet="", trial=trial, priority=0, kind=str(trial), request=need.model_dump_json()
        )
        for trial, need in enumerate(needs)
    ]
    return place_pending(FleetSnapshot(live=workers).model_copy(update={"pending": queue}))[0]


def test_a_gang_keeps_to_one_machine_where_it_can_and_gives_its_shares_different_gpus():
    workers = [worker("a", 2, "01"), worker("b", 1, "0", "big"), worker("c", 2, "12", "big")]
    [(_, allocations)] = placed(workers, ResourceRequest(replicas=3, gpus=0.5))
    assert [gpu.id for allocation in allocations for gpu in allocation.gpus] == ["big:1", "big:2", "big:0"]
    [(_, allocations)] = placed(
        [worker("a", 2, "0"), worker("b", 2, "0")], ResourceRequest(replicas=3, gpus=0.5)
    )
    assert [allocation.gpus[0].id for allocation in allocations] == ["a:0", "b:0", "a:0"]


def test_ranks_never_mix_transports():
    workers = [worker(name, 2, transports={"custom": name}) for name in ("gloo", "mpich")]
    assert (
        most_replicas(ResourceRequest(replicas=3), [*workers, worker("bare", 9, alone={"custom": "no MPI"})])
        == 2
    )
