"""Launchers turn one rank of a trial into a command and an environment. They start nothing themselves."""

from nasq.launchers.base import Launch, Launcher, Request
from nasq.launchers.custom import Custom
from nasq.launchers.mpi import Mpi

__all__ = ["Custom", "Launch", "Launcher", "Mpi", "Request"]
