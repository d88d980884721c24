"""Caffe under MPI: a Python script, or a solver file for `caffe train`."""

from nasq.launchers.launcher import Request
from nasq.launchers.mpi import Mpi


class Caffe(Mpi):
    modules = ("caffe",)

    def command(self, request: Request) -> list[str]:
        first, *rest = super().command(request)
        return ["caffe", "train", "-solver", first, *rest] if first.endswith(".prototxt") else [first, *rest]
