"""Run a program that was written for Azure Batch AI, with the variables and folders that it expects."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nasq.errors import InputError
from nasq.launchers.base import Launch, Launcher, Request
from nasq.launchers.protocol import LaunchContext, TrialProtocol
from nasq.launchers.tensorflow import NO_GPU, local_parameter_servers, parameter_server_addresses
from nasq.spec.tensorflow import tf_config_fields
from nasq.spec.tools import ToolType

EXIT_CODE = "exit_code"
WORKER_COMMAND, PS_COMMAND = "worker_command", "ps_command"
"""Keys in a job's `args`, for the commands of TensorFlow tasks that do not run the master's command."""
SHELL = ["bash", "-c"]

_PREFIX = "AZ_BATCHAI_"


class BatchAi(TrialProtocol):
    """Runs a trial's program as Azure Batch AI would, with the `AZ_BATCHAI_*` environment variables.

    If the program succeeds, its exit code of 0 is reported as the metric `exit_code`.
    """

    def launch(self, launcher: Launcher, request: Request, context: LaunchContext) -> Launch:
        common = _folder_env(context) | _cluster_env(request, context)

        def task(command_key: str | None, index: int, extra_env: dict[str, str]) -> Launch:
            """Return the command and the environment for one process of the trial.

            The command is the job's `args[command_key]` if that exists, and otherwise the job's `command`.
            """
            env = common | extra_env | {f"{_PREFIX}TASK_INDEX": str(index)}
            own = {name: text for name, text in request.job.env.items() if name.startswith(_PREFIX)}
            for name, text in own.items():
                env[name] = _expanded(text, {**context.env, **request.job.env, **env})
            batch = {name: text for name, text in env.items() if name.startswith(_PREFIX)}
            env |= {name: _expanded(text, batch) for name, text in request.job.env.items() if name not in own}
            command = request.job.args.get(command_key or "", request.job.command)
            if not isinstance(command, list) or not command:
                raise InputError(f"args.{command_key}: expected a list, as in [python, train.py]")
            if command[:2] != SHELL:
                command = [_expanded(str(word), {**context.env, **env}) for word in command]
            job = request.job.model_copy(update={"command": command, "parameter_servers": 0})
            if command[:2] == SHELL:
                filled = replace(request, params={}, placeholders={})
            else:
                filled = request
            base = launcher.launch(replace(filled, job=job))
            return replace(base, env=base.env | env)

        if request.job.tool != ToolType.TENSORFLOW:
            launch = task(None, request.rank, {})
        else:
            command_key = WORKER_COMMAND if request.rank else None
            worker = task(command_key, request.rank, _tf_config(request, "worker", request.rank))
            servers = {
                f"ps {n}": task(PS_COMMAND, n, _tf_config(request, "ps", n) | NO_GPU)
                for n in local_parameter_servers(request)
            }
            launch = replace(worker, servers=servers, follows=request.rank > 0)
        for name, folder in launch.env.items():
            if name.startswith(f"{_PREFIX}OUTPUT_"):
                (context.code / folder).mkdir(parents=True, exist_ok=True)
        return launch

    def final_report(self, has_value: bool) -> str:
        return json.dumps({EXIT_CODE: 0, "step": None})


def _folder_env(context: LaunchContext) -> dict[str, str]:
    """Create the temporary folders for one run of a trial, and return Batch AI's variables for folders."""
    env = context.env
    attempt = "-".join(env[f"NASQ_{name}"] for name in ("JOB_ID", "TRIAL_ID", "ATTEMPT"))
    own = context.scratch / "temp"
    shared = Path(env.get(f"{_PREFIX}SHARED_JOB_TEMP", env["NASQ_CHECKPOINT_DIR"]), f"temp-{attempt}")
    for folder in (own, shared):
        folder.mkdir(parents=True, exist_ok=True)
    roots = {name: env.get(_PREFIX + name) for name in ("MOUNT_ROOT", "JOB_MOUNT_ROOT")}
    default_root = roots["MOUNT_ROOT"] or roots["JOB_MOUNT_ROOT"] or context.code
    folders = {
        **{name: root or default_root for name, root in roots.items()},
        "JOB_TEMP": own,
        "JOB_TEMP_DIR": context.scratch,
        "SHARED_JOB_TEMP": shared,
        "STDOUTERR_DIR": env["NASQ_OUTPUT_DIR"],
    }
    return {_PREFIX + name: str(folder) for name, folder in folders.items()}


def _cluster_env(request: Request, context: LaunchContext) -> dict[str, str]:
    """Write the MPI host file, and return Batch AI's variables that describe the cluster."""
    slots = Counter(replica.address for replica in request.replicas)
    hosts = context.scratch / "hostfile"
    hosts.write_text("".join(f"{address} slots={count}\n" for address, count in slots.items()))
    values = {
        "MPI_HOST_FILE": hosts,
        "NUM_GPUS": request.job.gpu_count,
        "WORKER_HOSTS": context.env["NASQ_PEERS"],
        "PS_HOSTS": ",".join(parameter_server_addresses(request)),
        "PYTORCH_INIT_METHOD": f"tcp://{request.replicas[0].at()}",
    }
    env = {_PREFIX + name: str(value) for name, value in values.items()}
    env["AZ_BATCH_HOST_LIST"] = ",".join(slots)
    return env


def _tf_config(request: Request, role: str, index: int) -> dict[str, str]:
    """Return the `TF_CONFIG` variable for a task, or nothing if the cluster has only one task.

    Batch AI called worker 0 `master`. That name is not used here, because current TensorFlow rejects it.
    """
    cluster = {
        "worker": [replica.at() for replica in request.replicas],
        "ps": parameter_server_addresses(request),
    }
    if sum(map(len, cluster.values())) == 1:
        return {}
    return {"TF_CONFIG": json.dumps(tf_config_fields(cluster, role, index) | {"environment": "cloud"})}


def _expanded(text: str, env: Mapping[str, str]) -> str:
    """Expand `$NAME` and `${NAME}`. Unlike a shell, split no words, and keep unset variables as text."""
    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda found: env.get(found[1] or found[2], found[0]), text)
