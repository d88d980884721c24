"""Chainer. ChainerMN's ranks meet through MPI."""

from nasq.launchers.mpi import Mpi


class Chainer(Mpi):
    modules = ("chainer",)
