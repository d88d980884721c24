"""MPI programs. The worker starts each rank itself, with the variables that mpiexec gave for it."""

import re

from nasq.launchers.base import Launch, Request, Transports
from nasq.launchers.custom import Custom

MPI_NAMES = {"mpich": "MPICH", "openmpi": "Open MPI"}
_OTHER = {"mpich": "openmpi", "openmpi": "mpich"}
# Under the other MPI's mpiexec, every rank would train alone as rank 0 of 1. These stop it in MPI_Init.
_TRIPWIRE = {"mpich": {"PMI_PORT": "none"}, "openmpi": {"OMPI_MCA_pml": "none"}}
_TRIPPED = {
    "mpich": r"Fatal error in \w+_Init",
    "openmpi": r"An error occurred in MPI_Init|mpi_init:startup|pml_base_open",
}
_PYTHON = r"(.*/)?python(3[.\d]*)?"


class Mpi(Custom):
    transports: Transports = ("mpi",)

    def launch(self, request: Request) -> Launch:
        command, transport = self.command(request), request.transport
        if transport is None or request.world_size == 1:
            return Launch(command)
        if request.job.command and (command[0] == request.python or re.fullmatch(_PYTHON, command[0])):
            command = _exiting_at_once(command)
        # MPICH's older ch3 device would advertise the address of the host's name, often loopback.
        address = {"MPIR_CVAR_CH3_INTERFACE_HOSTNAME": request.replicas[request.rank].address}
        return Launch(command, _TRIPWIRE[_OTHER[transport.kind]], address)

    def explain(self, request: Request, output: str) -> str | None:
        transport = request.transport
        other = transport and request.world_size > 1 and _OTHER.get(transport.kind)
        if not transport or not other or not re.search(_TRIPPED[other], output):
            return None
        return (
            f"the program uses {MPI_NAMES[other]}, but the launcher {transport.mpiexec} is "
            f"{MPI_NAMES[transport.kind]}'s; put the mpiexec of {MPI_NAMES[other]} beside {request.python}"
        )


def _exiting_at_once(command: list[str]) -> list[str]:
    """Under `nasq_rank`, a rank that exits with an error does not wait for the others in MPI_Finalize."""
    at = 1
    while at < len(command) and re.fullmatch(r"-[bBOsuvq]+|-[WX].*", command[at]):
        at += 2 if command[at] in ("-W", "-X") else 1
    if at >= len(command) or re.match(r"-(?![mc]$)", command[at]):
        return command
    return [*command[:at], "-m", "nasq_rank", *command[at:]]
