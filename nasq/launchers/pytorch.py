"""Build the command and the environment for each rank of a PyTorch trial.

This launcher is registered through the `nasq.launchers` entry point, as a third-party launcher would be.
"""

from nasq.launchers import Custom, Launch, Request


class PyTorch(Custom):
    """Launches a rank with the environment variables that `torch.distributed` reads."""

    modules = ("torch",)
    preload = ("torch",)
    per_attempt = ("MASTER_PORT",)

    def launch(self, request: Request) -> Launch:
        first = request.replicas[0]
        env = {
            "MASTER_ADDR": first.address,
            "MASTER_PORT": first.ports[0],
            "RANK": request.rank,
            "WORLD_SIZE": request.world_size,
            "LOCAL_RANK": request.local_rank,
            "LOCAL_WORLD_SIZE": request.local_size,
            "GROUP_RANK": request.node,
            "NASQ_TORCH_RANKS": 1,  # see nasq/runtime/startup/nasq_torch_ranks.py
        }
        if request.world_size > 1:  # by which libraries know that their ranks have been started for them
            env["TORCHELASTIC_RUN_ID"] = "nasq"
        interface = request.interface
        defaults = {}
        if interface:
            defaults = {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": interface}
        return Launch(self.command(request), {name: str(value) for name, value in env.items()}, defaults)
