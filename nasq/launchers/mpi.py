"""Build the command and the environment for each rank of a trial that uses MPI."""

import re

from nasq.launchers.base import Launch, Request, Transports
from nasq.launchers.custom import Custom

MPI_NAMES = {"mpich": "MPICH", "openmpi": "Open MPI"}
_OTHER_MPI = {"mpich": "openmpi", "openmpi": "mpich"}
# Under the mpiexec of another MPI, every rank would train alone as rank 0 of 1. These variables make a
# program that uses the given MPI fail in MPI_Init instead, with output that matches the patterns below.
_FAIL_INIT_ENV = {"mpich": {"PMI_PORT": "none"}, "openmpi": {"OMPI_MCA_pml": "none"}}
_FAILED_INIT_PATTERNS = {
    "mpich": r"Fatal error in \w+_Init",
    "openmpi": r"An error occurred in MPI_Init|mpi_init:startup|pml_base_open",
}
_PYTHON = r"(.*/)?python(3[.\d]*)?"


class Mpi(Custom):
    """The launcher for MPI programs, and the base class for tools whose ranks communicate through MPI.

    The worker starts each rank itself, with the environment variables that `mpiexec` assigned to that rank.
    """

    transports: Transports = ("mpi",)

    def launch(self, request: Request) -> Launch:
        """Build the launch of one MPI rank. A trial with one rank runs as a plain program.

        Args:
            request: The rank, its trial and its peers.

        Returns:
            The command, with environment variables that make it fail if its MPI implementation differs from
            that of the worker's `mpiexec`.
        """
        command, transport = self.command(request), request.transport
        if transport is None or request.world_size == 1:
            return Launch(command)
        if request.job.command and (command[0] == request.python or re.fullmatch(_PYTHON, command[0])):
            command = _with_rank_wrapper(command)
        # MPICH's older ch3 device would advertise the address of the host's name, often loopback.
        address = {"MPIR_CVAR_CH3_INTERFACE_HOSTNAME": request.replicas[request.rank].address}
        return Launch(command, _FAIL_INIT_ENV[_OTHER_MPI[transport.kind]], address)

    def explain(self, request: Request, output: str) -> str | None:
        """Recognize a failure caused by mixing MPI implementations, such as MPICH and Open MPI.

        This happens when the program uses one implementation, and the worker's `mpiexec` is from the other.

        Args:
            request: The request with which the rank was launched.
            output: The end of the rank's output.

        Returns:
            The mismatch and how to fix it, or None for any other failure.
        """
        transport = request.transport
        if not transport or request.world_size <= 1:
            return None
        other = _OTHER_MPI.get(transport.kind)
        if not other or not re.search(_FAILED_INIT_PATTERNS[other], output):
            return None
        return (
            f"the program uses {MPI_NAMES[other]}, but the launcher {transport.mpiexec} is "
            f"{MPI_NAMES[transport.kind]}'s; put the mpiexec of {MPI_NAMES[other]} beside {request.python}"
        )


def _with_rank_wrapper(command: list[str]) -> list[str]:
    """Insert `-m nasq_rank` into a Python command, after the interpreter's options.

    With that wrapper, a rank that exits with an error does not wait for the other ranks in MPI_Finalize. A
    command with an unrecognized interpreter option is returned unchanged.
    """
    index = 1
    while index < len(command) and re.fullmatch(r"-[bBOsuvq]+|-[WX].*", command[index]):
        if command[index] in ("-W", "-X"):
            index += 2
        else:
            index += 1
    if index >= len(command) or re.match(r"-(?![mc]$)", command[index]):
        return command
    return [*command[:index], "-m", "nasq_rank", *command[index:]]
