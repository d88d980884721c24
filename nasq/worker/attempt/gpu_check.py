"""Check an attempt's GPUs just before it launches, so that it cannot start on the CPU unnoticed."""

import time
from collections.abc import Callable

from nasq.ledger.members import Member
from nasq.worker.attempt.monitor import Interruption
from nasq.worker.attempt.outcome import worker_broken
from nasq.worker.attempt.progress import Trouble
from nasq.worker.gpus.health import trouble_with


def wait_for_working_gpus(
    gpu_ids: list[str],
    tool: str,
    *,
    read_member: Callable[[], Member],
    check: Callable[[], None],
    trouble: Trouble,
    pause: float,
) -> None:
    """Wait until the NVIDIA driver reports that these GPUs work, asking it every `pause` seconds.

    `read_member` returns this worker's record in Redis. Once that record also shows a GPU as broken, raise an
    `Interruption` that requeues the trial. If it were requeued sooner, this same worker would be given the
    trial again. `check` raises if the attempt must stop.
    """
    real = [gpu for gpu in gpu_ids if gpu.startswith(("GPU-", "MIG-"))]  # a declared id starts with a host
    while real and (fault := trouble_with(real)):
        trouble.text = f"waits for its GPUs, since {fault}"
        member = read_member()
        if not set(real) <= {gpu.id for gpu in member.working_gpus(tool, None)}:
            raise Interruption(worker_broken(f"on worker {member.name}, {fault}"))
        check()
        time.sleep(pause)
    trouble.text = ""
