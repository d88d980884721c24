"""CNTK under MPI: a Python script, or a BrainScript file for the `cntk` program."""

from nasq.launchers.launcher import Request
from nasq.launchers.mpi import Mpi


class Cntk(Mpi):
    modules = ("cntk",)

    def command(self, request: Request) -> list[str]:
        first, *rest = super().command(request)
        return ["cntk", f"configFile={first}", *rest] if first.endswith((".cntk", ".bs")) else [first, *rest]
