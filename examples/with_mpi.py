"""Data-parallel training with mpi4py, as a script."""

import numpy_net
from mpi4py import MPI

import nasq

trial, world = nasq.current_trial(), MPI.COMM_WORLD
print(f"The ranks' numbers add up to {world.allreduce(world.rank)}")
trial.report(accuracy=numpy_net.fit(trial, world.size, world.allreduce))
