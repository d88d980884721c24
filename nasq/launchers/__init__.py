"""Launchers, which build the command and the environment for one rank of a trial. They start no process."""

from nasq.launchers.base import Launch, Launcher, Request
from nasq.launchers.custom import Custom
from nasq.launchers.mpi import Mpi

__all__ = ["Custom", "Launch", "Launcher", "Mpi", "Request"]
