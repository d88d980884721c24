"""Build the commands for a TensorFlow trial, and assign its parameter servers to ranks and ports.

Every trial protocol (see `nasq.launchers.protocol`) uses the same assignment.
"""

import math

from nasq.launchers.base import Launch, Request
from nasq.launchers.custom import Custom
from nasq.spec.tensorflow import TensorFlowClusterSpec, TensorFlowServer
from nasq.spec.trial import TrialJobSpec

_WORKER_PORT, _CHIEF_PORT, _FIRST_PS_PORT = range(3)
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


class TensorFlow(Custom):
    """Launches TensorFlow as one process, as a multi-worker cluster, or as a chief with parameter servers."""

    modules = ("tensorflow",)
    preload = ("tensorflow", "keras")

    def ports(self, job: TrialJobSpec) -> int:
        if job.parameter_servers:
            return _FIRST_PS_PORT + math.ceil(job.parameter_servers / job.replicas)
        return 1

    def launch(self, request: Request) -> Launch:
        command = self.command(request)
        workers = [replica.at(_WORKER_PORT) for replica in request.replicas]
        if request.job.parameter_servers:
            return _with_parameter_servers(request, command, workers)
        if request.world_size == 1:
            return Launch(command)
        return Launch(command, _task_env(TensorFlowClusterSpec(worker=workers), "worker", request.rank))


def parameter_server_addresses(request: Request, first_port: int = 1) -> list[str]:
    """Return the `host:port` of each of a trial's parameter servers, in order.

    Server `n` runs on the same machine as rank `n % replicas`. Each replica has a list of free ports, and its
    servers use those from the index `first_port` on. The default reserves only the first port for the
    replica's own TensorFlow task.
    """
    size, count = request.world_size, request.job.parameter_servers
    return [request.replicas[n % size].at(first_port + n // size) for n in range(count)]


def local_parameter_servers(request: Request) -> range:
    """Return the indexes of the parameter servers that run beside this rank."""
    return range(request.rank, request.job.parameter_servers, request.world_size)


def _with_parameter_servers(request: Request, command: list[str], workers: list[str]) -> Launch:
    """Return the processes that one rank starts for `ParameterServerStrategy`.

    Every rank runs a TensorFlow worker, and any parameter servers assigned to it. Rank 0 also runs
    `command` as the chief. The chief and the parameter servers use no GPU and no extra slot.
    """
    rank = request.rank
    cluster = TensorFlowClusterSpec(
        chief=[request.replicas[0].at(_CHIEF_PORT)],
        worker=workers,
        ps=parameter_server_addresses(request, _FIRST_PS_PORT),
    )
    serve = [request.python, "-m", "nasq.runtime.tensorflow_server"]
    defaults = {"GRPC_FAIL_FAST": "use_caller"}  # TensorFlow's advice for this strategy
    servers = {f"worker {rank}": Launch(serve, _task_env(cluster, "worker", rank), defaults)}
    for ps in local_parameter_servers(request):
        servers[f"ps {ps}"] = Launch(serve, _task_env(cluster, "ps", ps) | NO_GPU, defaults)
    chief = command if rank == 0 else None
    return Launch(chief, _task_env(cluster, "chief", 0) | NO_GPU, defaults, servers)


def _task_env(cluster: TensorFlowClusterSpec, job_name: str, index: int) -> dict[str, str]:
    return {"TF_CONFIG": TensorFlowServer(cluster, job_name, index).tf_config()}
