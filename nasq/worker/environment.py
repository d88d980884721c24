"""A trial's environment variables. Pure."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from nasq.artifacts import AttemptFiles
from nasq.ledger.members import Gpu
from nasq.ledger.messages import Lease
from nasq.spec.trial import TrialJobSpec

_FLEETS_OWN = ("NASQ_", "CELERY_", "FLOWER_", "_MP_FORK_")


def base_environment(
    inherited: Mapping[str, str], defaults: Mapping[str, str], job: TrialJobSpec, python: str, runtime: Path
) -> dict[str, str]:
    """The launcher's defaults, under the worker's variables, under the job's."""
    own = {name: value for name, value in inherited.items() if not name.upper().startswith(_FLEETS_OWN)}
    env = {"PYTHONUNBUFFERED": "1", **defaults, **own}
    # A script that calls `python` or a console script gets the tool's, as in an activated environment.
    programs, path = str(Path(python).parent), env.get("PATH", os.defpath)
    env["PATH"] = path if programs in path.split(os.pathsep) else programs + os.pathsep + path
    env.update(job.env)
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(runtime), env.get("PYTHONPATH")]))
    return env


def trial_variables(
    lease: Lease, job: TrialJobSpec, gpus: list[Gpu], files: AttemptFiles, metrics_file: Path
) -> dict[str, str]:
    return {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # so that an index means what it does in nvidia-smi
        "CUDA_VISIBLE_DEVICES": ",".join(gpu.device for gpu in gpus),
        "NASQ_PARAMS": json.dumps(lease.params),
        "NASQ_ARGS": json.dumps(job.args),
        "NASQ_STAGE": lease.stage,
        "NASQ_JOB_ID": lease.job,
        "NASQ_TRIAL_ID": str(lease.trial),
        "NASQ_ATTEMPT": str(lease.attempt),
        "NASQ_RANK": "0",
        "NASQ_WORLD_SIZE": "1",
        "NASQ_OUTPUT_DIR": str(files.output),
        "NASQ_CHECKPOINT_DIR": str(files.checkpoints),
        "NASQ_METRICS_FILE": str(metrics_file),
    }
