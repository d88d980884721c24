"""Launchers for frameworks that are no longer developed: Caffe, Caffe2, Chainer and CNTK."""

from nasq.launchers.base import Request
from nasq.launchers.custom import Custom
from nasq.launchers.mpi import Mpi


class Caffe(Mpi):
    """Launches Caffe under MPI: a Python script, or a solver file for `caffe train`."""

    modules = ("caffe",)

    def command(self, request: Request) -> list[str]:
        first, *rest = super().command(request)
        if first.endswith(".prototxt"):
            return ["caffe", "train", "-solver", first, *rest]
        return [first, *rest]


class Caffe2(Custom):
    """Launches Caffe2. nasq does not connect the ranks of a distributed trial: the program must do that."""

    modules = ("caffe2.python.core",)


class Chainer(Mpi):
    """Launches Chainer under MPI, through which ChainerMN's ranks communicate."""

    modules = ("chainer",)


class Cntk(Mpi):
    """Launches CNTK under MPI: a Python script, or a BrainScript file for the `cntk` program."""

    modules = ("cntk",)

    def command(self, request: Request) -> list[str]:
        first, *rest = super().command(request)
        if first.endswith((".cntk", ".bs")):
            return ["cntk", f"configFile={first}", *rest]
        return [first, *rest]
