"""Run a trainer that was written for Vertex AI NAS, and read the reports that it writes."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from nasq.compat.pyglove import nas_params
from nasq.launchers.base import Launch, Launcher, Request
from nasq.launchers.protocol import LaunchContext, TrialProtocol
from nasq.launchers.tensorflow import NO_GPU, local_parameter_servers, parameter_server_addresses
from nasq.runtime.trial import REJECT
from nasq.spec.tensorflow import tf_config_fields

_ROLES = ("chief", "worker", "ps")
_NOT_A_METRIC = re.compile(r"timestamp|trial|checkpoint_path|global_step|(key|value)_\d+")
_LINES_REMEMBERED = 1000


class Vertex(TrialProtocol):
    """Runs a trial's program as Vertex AI NAS would, with the same flags and environment variables.

    It also converts the program's metric reports to nasq's format.
    """

    def __init__(self) -> None:
        self._seen: dict[str, None] = {}

    def launch(self, launcher: Launcher, request: Request, context: LaunchContext) -> Launch:
        trial = context.env["NASQ_TRIAL_ID"]
        # Google's helper library recognizes the folder by exactly these last components.
        folder = context.scratch / "nas" / context.env["NASQ_STAGE"] / trial
        folder.parent.mkdir(parents=True)
        folder.symlink_to(Path(context.env["NASQ_OUTPUT_DIR"]).absolute(), target_is_directory=True)
        service = {
            "CLOUD_ML_JOB_ID": context.env["NASQ_JOB_ID"],
            "CLOUD_ML_TRIAL_ID": trial,
            "CLOUD_ML_HP_METRIC_TAG": request.metric,
            "CLOUD_ML_HP_METRIC_FILE": context.env["NASQ_METRICS_FILE"],
            "AIP_MODEL_DIR": f"{folder}/model/",
            "AIP_CHECKPOINT_DIR": f"{context.env['NASQ_CHECKPOINT_DIR']}/",
            "AIP_TENSORBOARD_LOG_DIR": f"{folder}/logs/",
        }
        job = request.job.model_copy(update={"parameter_servers": 0})
        base = launcher.launch(replace(request, job=job, params={}, placeholders={}))
        params = json.dumps(nas_params(context.space, request.params))
        command = [*(base.command or ()), f"--nas_params_str={params}", f"--job-dir={folder}"]
        env = base.env | _expanded(request.job.env, service) | service
        servers = {
            f"ps {index}": Launch(command, env | _task_env(request, 2, index, trial) | NO_GPU)
            for index in local_parameter_servers(request)
        }
        own = _task_env(request, min(request.rank, 1), max(request.rank - 1, 0), trial)
        return Launch(command, env | own, base.defaults, servers, follows=request.rank > 0)

    def translate_report(self, line: str) -> str:
        """Convert a line that Google's metrics reporter wrote to nasq's format, and drop repeated lines.

        On every report, the reporter writes its last hundred lines again. It writes every number as a string.
        """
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
            oldest = next(iter(self._seen))
            del self._seen[oldest]
        extras = {
            str(name): report.get(f"value_{key[4:]}")
            for key, name in report.items()
            if key.startswith("key_")
        }
        own = {name: value for name, value in report.items() if not _NOT_A_METRIC.fullmatch(name)}
        metrics = extras | own | {"step": report.get("global_step")}
        return json.dumps({name: value for name, value in metrics.items() if value not in (None, "", "None")})

    def final_report(self, has_value: bool) -> str:
        """Mark the trial infeasible if it exited with status 0 without reporting the metric.

        This is how a Vertex AI trainer rejects an architecture.
        """
        if has_value:
            return ""
        return json.dumps({REJECT: "the trainer ended without reporting the metric"})


def _task_env(request: Request, pool: int, index: int, trial: str) -> dict[str, str]:
    """Return `CLUSTER_SPEC` for task `index` of a worker pool, and `TF_CONFIG` if there are several pools."""
    first, *others = (replica.at() for replica in request.replicas)
    pools = [[first], others, parameter_server_addresses(request)]

    def cluster_json(names: tuple[str, ...]) -> str:
        config = tf_config_fields(dict(zip(names, pools, strict=True)), names[pool], index)
        task = config["task"] | {"trial": trial}
        return json.dumps({"cluster": config["cluster"], "environment": "cloud", "task": task, "job": {}})

    env = {"CLUSTER_SPEC": cluster_json(("workerpool0", "workerpool1", "workerpool2"))}
    if any(pools[1:]):
        env["TF_CONFIG"] = cluster_json(_ROLES)
    return env


def _expanded(env: Mapping[str, str], service: Mapping[str, str]) -> dict[str, str]:
    """Expand references in the values of the job's environment variables, as Vertex AI does.

    `$(NAME)` is replaced by an earlier variable of the job or by one in `service`. `$$(NAME)` gives the
    literal text `$(NAME)`.
    """
    done: dict[str, str] = {}

    def value(found: re.Match[str]) -> str:
        if found[1]:
            return found[0][1:]
        return done.get(found[2], service.get(found[2], found[0]))

    for name, text in env.items():
        done[name] = re.sub(r"\$(\$?)\((\w+)\)", value, text)
    return done
