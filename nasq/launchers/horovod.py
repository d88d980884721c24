"""Build the command and the environment for each rank of a Horovod trial."""

from collections import Counter

from nasq.launchers.base import Launch, Request
from nasq.launchers.mpi import Mpi


class Horovod(Mpi):
    """Launches Horovod over Gloo with nasq's own rendezvous server, or over MPI if Horovod lacks Gloo."""

    modules = ("horovod",)
    transports = ("gloo", "mpi")

    def launch(self, request: Request) -> Launch:
        defaults: dict[str, str] = {}
        if request.interface:
            defaults |= {"HOROVOD_GLOO_IFACE": request.interface, "NCCL_SOCKET_IFNAME": request.interface}
        if not _uses_gloo(request):
            launch = super().launch(request)
            return Launch(launch.command, launch.env, launch.defaults | defaults)
        # Horovod's default of 30 s is too short when one machine imports its libraries much more slowly.
        defaults["HOROVOD_GLOO_TIMEOUT_SECONDS"] = "600"
        sizes = Counter(replica.node for replica in request.replicas)
        cross_nodes = sorted(node for node, size in sizes.items() if size > request.local_rank)
        settings = {
            "CONTROLLER": "gloo",
            "CPU_OPERATIONS": "gloo",
            "HOSTNAME": f"node-{request.node}",
            "RANK": request.rank,
            "SIZE": request.world_size,
            "LOCAL_RANK": request.local_rank,
            "LOCAL_SIZE": request.local_size,
            "CROSS_RANK": cross_nodes.index(request.node),
            "CROSS_SIZE": len(cross_nodes),
        }
        env = {f"HOROVOD_{name}": str(value) for name, value in settings.items()}
        return Launch(self.command(request), env, defaults)

    def explain(self, request: Request, output: str) -> str | None:
        spans_machines = len({replica.address for replica in request.replicas}) > 1
        if _uses_gloo(request) and spans_machines and "Connection refused" in output and "[127." in output:
            return (
                "Horovod gave its peers a loopback address; make each machine's name resolve to its "
                "real address, or build Horovod with workers/tools/horovod.sh"
            )
        return super().explain(request, output)


def _uses_gloo(request: Request) -> bool:
    return request.transport is not None and request.transport.kind == "gloo"
