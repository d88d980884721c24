"""Horovod, through Gloo with nasq's own rendezvous, or through MPI for builds without Gloo."""

from collections import Counter

from nasq.launchers.base import Launch, Request
from nasq.launchers.mpi import Mpi


class Horovod(Mpi):
    modules = ("horovod",)
    transports = ("gloo", "mpi")

    def launch(self, request: Request) -> Launch:
        defaults: dict[str, str] = {}
        if request.interface:
            defaults |= {"HOROVOD_GLOO_IFACE": request.interface, "NCCL_SOCKET_IFNAME": request.interface}
        if not _uses_gloo(request):
            launch = super().launch(request)
            return Launch(launch.command, launch.env, launch.defaults | defaults)
        # Horovod allows 30 s, and one machine may take longer than another to import its libraries.
        defaults["HOROVOD_GLOO_TIMEOUT_SECONDS"] = "600"
        sizes = Counter(replica.node for replica in request.replicas)
        across = sorted(node for node, size in sizes.items() if size > request.local_rank)
        wiring = {
            "CONTROLLER": "gloo",
            "CPU_OPERATIONS": "gloo",
            "HOSTNAME": f"node-{request.node}",
            "RANK": request.rank,
            "SIZE": request.world_size,
            "LOCAL_RANK": request.local_rank,
            "LOCAL_SIZE": request.local_size,
            "CROSS_RANK": across.index(request.node),
            "CROSS_SIZE": len(across),
        }
        env = {f"HOROVOD_{name}": str(value) for name, value in wiring.items()}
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
