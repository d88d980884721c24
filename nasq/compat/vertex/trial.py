"""What a trainer that was written for Vertex AI NAS is given, and how its reports are read."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nasq.compat.pyglove import nas_params
from nasq.launchers.base import Launch, Launcher, Request
from nasq.launchers.protocol import LaunchContext, Protocol, own_servers, server_addresses
from nasq.runtime.trial import REJECT

_ROLES = ("chief", "worker", "ps")
_BOOKKEEPING = re.compile(r"timestamp|trial|checkpoint_path|global_step|(key|value)_\d+")
_LINES_REMEMBERED = 1000


class Vertex(Protocol):
    def __init__(self) -> None:
        self._seen: dict[str, None] = {}

    def launch(self, launcher: Launcher, request: Request, around: LaunchContext) -> Launch:
        trial = around.env["NASQ_TRIAL_ID"]
        # Google's helper finds the folder by this very ending.
        folder = around.scratch / "nas" / around.env["NASQ_STAGE"] / trial
        folder.parent.mkdir(parents=True)
        folder.symlink_to(Path(around.env["NASQ_OUTPUT_DIR"]).absolute(), target_is_directory=True)
        service = {
            "CLOUD_ML_JOB_ID": around.env["NASQ_JOB_ID"],
            "CLOUD_ML_TRIAL_ID": trial,
            "CLOUD_ML_HP_METRIC_TAG": request.metric,
            "CLOUD_ML_HP_METRIC_FILE": around.env["NASQ_METRICS_FILE"],
            "AIP_MODEL_DIR": f"{folder}/model/",
            "AIP_CHECKPOINT_DIR": f"{around.env['NASQ_CHECKPOINT_DIR']}/",
            "AIP_TENSORBOARD_LOG_DIR": f"{folder}/logs/",
        }
        job = request.job.model_copy(update={"parameter_servers": 0})
        usual = launcher.launch(replace(request, job=job, params={}))
        params = json.dumps(nas_params(around.space, request.params))
        command = [*(usual.command or ()), f"--nas_params_str={params}", f"--job-dir={folder}"]
        env = usual.env | _expanded(request.job.env, service) | service
        servers = {
            f"ps {index}": Launch(
                command, env | _task(request, 2, index, trial) | {"CUDA_VISIBLE_DEVICES": ""}
            )
            for index in own_servers(request)
        }
        own = _task(request, min(request.rank, 1), max(request.rank - 1, 0), trial)
        return Launch(command, env | own, usual.defaults, servers, follows=request.rank > 0)

    def translated(self, line: str) -> str:
        """Each report writes the last hundred again, and every figure as a string."""
        try:
            report = json.loads(line)
        except (ValueError, RecursionError):
            return line
        if not isinstance(report, dict) or "timestamp" not in report:
            return line
        if line in self._seen:
            return ""
        self._seen[line] = None
        if len(self._seen) > _LINES_REMEMBERED:
            del self._seen[next(iter(self._seen))]
        extras = {
            str(name): report.get(f"value_{key[4:]}")
            for key, name in report.items()
            if key.startswith("key_")
        }
        own = {name: value for name, value in report.items() if not _BOOKKEEPING.fullmatch(name)}
        figures = extras | own | {"step": report.get("global_step")}
        return json.dumps({name: value for name, value in figures.items() if value not in (None, "", "None")})

    def final_report(self, has_value: bool) -> str:
        """That is how these trainers turn an architecture down."""
        return "" if has_value else json.dumps({REJECT: "the trainer ended without reporting the metric"})


def _task(request: Request, pool: int, index: int, trial: str) -> dict[str, str]:
    first, *others = (replica.at() for replica in request.replicas)
    pools = {
        n: hosts for n, hosts in enumerate([[first], others, [*server_addresses(request).values()]]) if hosts
    }

    def described(names: tuple[str, ...]) -> str:
        task: dict[str, Any] = {"type": names[pool], "index": index, "trial": trial}
        cluster = {names[n]: hosts for n, hosts in pools.items()}
        return json.dumps({"cluster": cluster, "environment": "cloud", "task": task, "job": {}})

    env = {"CLUSTER_SPEC": described(("workerpool0", "workerpool1", "workerpool2"))}
    return env | ({"TF_CONFIG": described(_ROLES)} if len(pools) > 1 else {})


def _expanded(env: Mapping[str, str], service: Mapping[str, str]) -> dict[str, str]:
    """`$(NAME)` is an earlier variable or one of the service's, and `$$(NAME)` is that text."""
    done: dict[str, str] = {}

    def value(found: re.Match[str]) -> str:
        return found[0][1:] if found[1] else done.get(found[2], service.get(found[2], found[0]))

    for name, text in env.items():
        done[name] = re.sub(r"\$(\$?)\((\w+)\)", value, text)
    return done
