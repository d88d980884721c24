"""TensorFlow, as one process."""

from nasq.launchers.custom import command_line
from nasq.launchers.launcher import Launch, Request


class TensorFlow:
    modules: tuple[str, ...] = ("tensorflow",)

    def launch(self, request: Request) -> Launch:
        # TensorFlow takes all of a GPU's memory at once, which leaves none for the other shares.
        shared = 0 < request.job.gpus < 1
        return Launch(command_line(request), {"TF_FORCE_GPU_ALLOW_GROWTH": "true"} if shared else {})
