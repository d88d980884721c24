"""What a program that was written for Azure Batch AI is given."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nasq.errors import InputError
from nasq.launchers.base import Launch, Launcher, Request
from nasq.launchers.protocol import LaunchContext, Protocol, own_servers, server_addresses
from nasq.spec.tools import ToolType

EXIT_CODE = "exit_code"
WORKER_COMMAND, PS_COMMAND = "worker_command", "ps_command"
"""In a job's `args`: what TensorFlow's other tasks run, if not the master's command."""
SHELL = ["bash", "-c"]

_PREFIX = "AZ_BATCHAI_"


class BatchAi(Protocol):
    def launch(self, launcher: Launcher, request: Request, around: LaunchContext) -> Launch:
        common = _folders(around) | _cluster(request, around)

        def task(role: str | None, index: int, more: dict[str, str]) -> Launch:
            env = common | more | {f"{_PREFIX}TASK_INDEX": str(index)}
            own = {name: text for name, text in request.job.env.items() if name.startswith(_PREFIX)}
            for name, text in own.items():
                env[name] = _expanded(text, {**around.env, **request.job.env, **env})
            batch = {name: text for name, text in env.items() if name.startswith(_PREFIX)}
            env |= {name: _expanded(text, batch) for name, text in request.job.env.items() if name not in own}
            command = request.job.args.get(role or "", request.job.command)
            if not isinstance(command, list) or not command:
                raise InputError(f"args.{role}: expected a list, as in [python, train.py]")
            if command[:2] != SHELL:
                command = [_expanded(str(word), {**around.env, **env}) for word in command]
            job = request.job.model_copy(update={"command": command, "parameter_servers": 0})
            usual = launcher.launch(
                replace(request, job=job, params={} if command[:2] == SHELL else request.params)
            )
            return replace(usual, env=usual.env | env)

        if request.job.tool != ToolType.TENSORFLOW:
            launch = task(None, request.rank, {})
        else:
            no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
            launch = replace(
                task(
                    WORKER_COMMAND if request.rank else None,
                    request.rank,
                    _tf_config(request, "worker", request.rank),
                ),
                servers={
                    f"ps {n}": task(PS_COMMAND, n, _tf_config(request, "ps", n) | no_gpu)
                    for n in own_servers(request)
                },
                follows=request.rank > 0,
            )
        for name, folder in launch.env.items():
            if name.startswith(f"{_PREFIX}OUTPUT_"):
                (around.code / folder).mkdir(parents=True, exist_ok=True)
        return launch

    def final_report(self, has_value: bool) -> str:
        return json.dumps({EXIT_CODE: 0, "step": None})


def _folders(around: LaunchContext) -> dict[str, str]:
    env = around.env
    attempt = "-".join(env[f"NASQ_{name}"] for name in ("JOB_ID", "TRIAL_ID", "ATTEMPT"))
    own = around.scratch / "temp"
    shared = Path(env.get(f"{_PREFIX}SHARED_JOB_TEMP", env["NASQ_CHECKPOINT_DIR"]), f"temp-{attempt}")
    for folder in (own, shared):
        folder.mkdir(parents=True, exist_ok=True)
    roots = {name: env.get(_PREFIX + name) for name in ("MOUNT_ROOT", "JOB_MOUNT_ROOT")}
    folders = {
        **{name: root or next(filter(None, roots.values()), around.code) for name, root in roots.items()},
        "JOB_TEMP": own,
        "JOB_TEMP_DIR": around.scratch,
        "SHARED_JOB_TEMP": shared,
        "STDOUTERR_DIR": env["NASQ_OUTPUT_DIR"],
    }
    return {_PREFIX + name: str(folder) for name, folder in folders.items()}


def _cluster(request: Request, around: LaunchContext) -> dict[str, str]:
    slots = Counter(replica.address for replica in request.replicas)
    hosts = around.scratch / "hostfile"
    hosts.write_text("".join(f"{address} slots={count}\n" for address, count in slots.items()))
    facts = {
        "MPI_HOST_FILE": hosts,
        "NUM_GPUS": request.job.cards,
        "WORKER_HOSTS": around.env["NASQ_PEERS"],
        "PS_HOSTS": ",".join(server_addresses(request).values()),
        "PYTORCH_INIT_METHOD": f"tcp://{request.replicas[0].at()}",
    }
    return {_PREFIX + name: str(fact) for name, fact in facts.items()} | {
        "AZ_BATCH_HOST_LIST": ",".join(slots)
    }


def _tf_config(request: Request, role: str, index: int) -> dict[str, str]:
    """Batch AI called worker 0 `master`, which today's TensorFlow refuses."""
    cluster = {
        "worker": [replica.at() for replica in request.replicas],
        "ps": [*server_addresses(request).values()],
    }
    config = {
        "cluster": {name: hosts for name, hosts in cluster.items() if hosts},
        "task": {"type": role, "index": index},
    }
    return (
        {"TF_CONFIG": json.dumps(config | {"environment": "cloud"})}
        if sum(map(len, cluster.values())) > 1
        else {}
    )


def _expanded(text: str, env: Mapping[str, str]) -> str:
    """Unlike a shell, it splits no word, and leaves a variable that is not set as it is."""
    return re.sub(r"\$(?:(\w+)|\{(\w+)\})", lambda found: env.get(found[1] or found[2], found[0]), text)
