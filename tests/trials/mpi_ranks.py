"""An MPI program whose rank 1 does as `x` says, while rank 0 waits for it."""

import os
from pathlib import Path

from mpi4py import MPI

import nasq


def run(trial):
    world, what = MPI.COMM_WORLD, trial.params["x"]
    assert (world.rank, world.size) == (trial.rank, trial.world_size)
    assert Path(__file__).is_absolute()
    if world.rank == 1:
        if what == "raises":
            raise KeyError("only here")
        if what == "exits":
            raise SystemExit(3)
        if what == "vanishes":
            os._exit(0)
        if what == "rejects":
            trial.reject("too big")
    local = world.Split_type(MPI.COMM_TYPE_SHARED).size
    trial.report(
        score=world.allreduce(world.rank + 1),
        local=local,
        devices=len(set(world.allgather(os.environ["CUDA_VISIBLE_DEVICES"]))),
    )


if __name__ == "__main__":
    run(nasq.current_trial())
