"""Use `mpiexec` to connect MPI ranks that nasq's workers start themselves.

Run it as `python -m nasq.rendezvous.mpi KIND MPIEXEC ADDRESS NODE...`.

mpiexec starts an idle placeholder process for each rank, all on this machine. A process that is given a
placeholder's environment variables takes its place in MPI_COMM_WORLD. So each worker can start its own ranks,
with their own folders, GPUs and logs. MPICH's variables name a TCP port, and work from any machine. Open
MPI's also name files and shared memory, and work only on this machine.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from itertools import groupby
from pathlib import Path

_PLACEHOLDER = (
    'file="$0/${PMI_ID:-$OMPI_COMM_WORLD_RANK}"; env >"$file-" && mv "$file-" "$file" && exec sleep 999999999'
)
_VARIABLE = re.compile(r"^((?:PMI|PMIX|OMPI|OPAL|ORTE|PRTE|MPI)_\w+)=(.*)$", re.MULTILINE)


def _launcher(kind: str, mpiexec: str, nodes: tuple[str, ...]) -> list[str]:
    """Return the mpiexec command and its options. `nodes` names the node of each rank."""
    if kind == "openmpi":
        return [mpiexec, "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    # With the fork launcher, hosts are only labels, which tell MPI the ranks that share a node.
    hosts = ",".join(f"node-{node}:{len(list(ranks))}" for node, ranks in groupby(nodes))
    hydra = os.path.realpath(mpiexec)  # Hydra looks for its proxy beside the path that it was run by
    return [hydra, "-pmi-port", "-launcher", "fork", "-localhost", "127.0.0.1", "-hosts", hosts]


def _variables(listing: str, rank: int, size: int, address: str) -> dict[str, str]:
    """Extract the MPI variables that mpiexec set for a rank from `listing`, the output of `env`."""
    given = {name: value for name, value in _VARIABLE.findall(listing) if os.environ.get(name) != value}
    if "PMI_ID" in given:
        port = given["PMI_PORT"].rpartition(":")[2]
        given |= {"PMI_PORT": f"{address}:{port}", "PMI_RANK": str(rank), "PMI_SIZE": str(size)}
    return given


def serve(kind: str, mpiexec: str, address: str, *nodes: str) -> None:
    """Run mpiexec with an idle placeholder process for each rank, and wait until mpiexec exits.

    Once the placeholders have started, print the MPI environment variables of each as a JSON list. The real
    ranks use these variables to connect to each other.
    """
    folder, size = Path(tempfile.mkdtemp()), len(nodes)
    command = [*_launcher(kind, mpiexec, nodes), "-n", str(size), "sh", "-c", _PLACEHOLDER, str(folder)]
    # Hide mpiexec's output, since its messages about killed placeholders would only mislead.
    with tempfile.TemporaryFile() as output:
        launcher = subprocess.Popen(command, stdout=output, stderr=output)
        files = [folder / str(rank) for rank in range(size)]
        while not all(map(Path.exists, files)):
            if launcher.poll() is not None:
                output.seek(0)
                sys.exit(f"{mpiexec}: {' '.join(output.read().decode(errors='replace').split())[:600]}")
            time.sleep(0.01)
    listings = [file.read_text(errors="replace") for file in files]
    for file in files:
        file.unlink()  # the file holds the worker's whole environment
    ranks = [_variables(listing, rank, size, address) for rank, listing in enumerate(listings)]
    print(json.dumps(ranks), flush=True)
    launcher.wait()  # mpiexec exits when a rank aborts or dies, and then the worker stops the gang
    time.sleep(1)  # let the worker see that rank's exit first, since it explains the failure better


if __name__ == "__main__":
    serve(*sys.argv[1:])
