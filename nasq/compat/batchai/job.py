"""Convert an Azure Batch AI `job.json` to the fields of a nasq job file. This module does no I/O."""

import re
import shlex
from collections import Counter
from typing import Any

from nasq.compat.batchai.trial import EXIT_CODE, PS_COMMAND, SHELL, WORKER_COMMAND
from nasq.compat.reader import ARTIFACT_STORE_NOTE, IMAGE_NOTE, Field, read_env

_TOOLS = {
    "caffeSettings": "caffe",
    "caffe2Settings": "caffe2",
    "chainerSettings": "chainer",
    "cntkSettings": "cntk",
    "customMpiSettings": "mpi",
    "customToolkitSettings": "custom",
    "horovodSettings": "horovod",
    "pyTorchSettings": "pytorch",
    "tensorFlowSettings": "tensorflow",
}
_NEEDS_A_SHELL = re.compile(r"""[;&|<>`()\\*?~#\n\[]|\$(?!\w|\{\w+\})|'[^']*\$|^\s*\w+=""")
_SHELL_BUILTIN = re.compile(r"\s*(\.|cd|eval|exec|export|set|source|time|ulimit)\s")
_OTHER_VARIABLE = re.compile(r"\$\{?+(?!AZ_BATCHAI_)")
_DURATION = re.compile(
    r"P(?:(\d+)W)?(?:(\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?", re.IGNORECASE
)


def is_batch_job(document: Field) -> bool:
    return _properties(document)["nodeCount"].is_given or bool(_settings(_properties(document)))


def batch_job(document: Field) -> dict[str, Any]:
    """Convert a Batch AI job. It has no search space, so it becomes a nasq job with one trial."""
    properties = _properties(document)
    given = _settings(properties)
    if len(given) != 1:
        properties.refuse(f"needs exactly one of {', '.join(_TOOLS)}")
    [(tool, settings)] = given.items()
    nodes = properties["nodeCount"].integer(1)
    job: dict[str, Any] = {"protocol": "batchai", "tool": tool, **_program(tool, settings, nodes)}
    image = _image(properties["containerSettings"])
    if image:
        job["image"] = image
    line = properties["jobPreparation"]["commandLine"].text()
    if line:
        job["prepare"] = [*SHELL, line]
        where = "in a container of its own" if image else "on the worker itself"
        properties["jobPreparation"].note(f"runs before each rank of each trial, and {where}")
    env = _environment(properties, settings, tool)
    if env:
        job["env"] = env
    limit = properties["constraints"]["maxWallClockTime"]
    if limit:
        job["timeout"] = _seconds(limit)
    properties["toolType"].raw()  # only in API responses, and implied by the settings
    _add_notes(properties, job)
    fields: dict[str, Any] = {}
    name = document["name"].text()
    if name:
        fields["name"] = name
    return fields | {
        "metric": {"name": EXIT_CODE, "goal": "minimize"},
        "space": {"run": [1]},
        "search": {"max_trial_count": 1, "max_parallel_trial_count": 1, "job": job},
    }


def _properties(document: Field) -> Field:
    """Return the job's properties, which are either under `properties` or at the top level."""
    if document["properties"].is_given:
        return document["properties"]
    return document


def _settings(properties: Field) -> dict[str, Field]:
    """Return the job's toolkit sections, such as `tensorFlowSettings`, keyed by nasq's name for the tool."""
    return {tool: properties[key] for key, tool in _TOOLS.items() if properties[key].is_given}


def _program(tool: str, settings: Field, nodes: int) -> dict[str, Any]:
    """Convert a toolkit's settings to the trial's command, replicas and parameter servers."""
    if tool == "tensorflow":
        count = settings["workerCount"]
    else:
        count = settings["processCount"]
    replicas = count.integer(1) if count else nodes
    job: dict[str, Any] = {}
    if replicas > 1:
        job["replicas"] = replicas
    if tool in ("custom", "mpi"):
        return job | {"command": _command([], settings["commandLine"].required())}
    settings["languageType"].raw()  # implied by the kind of file that the settings name
    config = settings["configFilePath"]
    if config and tool == "caffe":
        start = ["caffe", "train", "-solver", config.text()]
    elif config and tool == "cntk":
        start = ["cntk", f"configFile={config.text()}"]
    else:
        start = [
            settings["pythonInterpreterPath"].text() or "python",
            settings["pythonScriptFilePath"].required().text(),
        ]
    if tool != "tensorflow":
        return job | {"command": _command(start, settings["commandLineArgs"])}
    job["command"] = _command(start, settings["masterCommandLineArgs"])
    count = settings["parameterServerCount"]
    if count.is_given:
        servers = count.integer()
    elif replicas > 1:
        servers = 1
    else:
        servers = 0
    if servers:
        job["parameter_servers"] = servers
    roles = {
        WORKER_COMMAND: ("workerCommandLineArgs", replicas > 1),
        PS_COMMAND: ("parameterServerCommandLineArgs", servers),
    }
    commands = {
        role: _command(start, settings[key]) for role, (key, runs) in roles.items() if runs and settings[key]
    }
    others = {role: words for role, words in commands.items() if words != job["command"]}
    if others:
        job["args"] = others
    return job


def _command(start: list[str], line: Field) -> list[str]:
    """Build a command from the words in `start` and a Batch AI command line.

    A shell is used only if the line needs one. Without a shell, a search parameter that the user later adds
    to the command is passed as plain text, and is never interpreted.
    """
    text = line.text()
    if start:  # the line has only arguments, so its first word is no assignment or builtin
        has_shell_syntax = _NEEDS_A_SHELL.search(f"x {text}")
    else:
        has_shell_syntax = _NEEDS_A_SHELL.search(text) or _SHELL_BUILTIN.match(text)
    if has_shell_syntax or _OTHER_VARIABLE.search(" ".join([*start, text])):
        line.note("runs in a shell, so it gets parameters through $NASQ_PARAMS and not as {placeholders}")
        quoted = ['"' + re.sub(r'(["\\`])', r"\\\1", word) + '"' for word in start]
        return [*SHELL, " ".join([*quoted, text])]
    try:
        return start + shlex.split(text)
    except ValueError:
        line.refuse("has a quotation mark that is not closed")


def _image(container: Field) -> str:
    """Return the name of the job's image with its registry, or nothing if the job has no container."""
    registry = container["imageSourceRegistry"]
    image, server = registry["image"].text(), registry["serverUrl"].text().rpartition("://")[2].strip("/")
    if image:
        registry["image"].note(IMAGE_NOTE)
    registry["credentials"].drop("log the workers in to the registry")
    container["shmSize"].drop("a container may use half of its machine's memory for that")
    if image and server and not image.startswith(f"{server}/"):
        return f"{server}/{image}"
    return image


def _environment(properties: Field, settings: Field, tool: str) -> dict[str, str]:
    """Return the job's environment variables, with those for its input and output directories."""
    env = {}
    for listed in (properties["inputDirectories"], properties["outputDirectories"]):
        repeated = [id for id, count in Counter(each["id"].text() for each in listed).items() if count > 1]
        if repeated:
            listed.refuse(f"the id {repeated[0]!r} is given twice")
    for each in properties["inputDirectories"]:
        env[f"AZ_BATCHAI_INPUT_{each['id'].required().text()}"] = each["path"].required().text()
    for each in properties["outputDirectories"]:
        name = each["id"].required().text()
        folder = "/".join(filter(None, ["$NASQ_OUTPUT_DIR", name, each["pathSuffix"].text().strip("/")]))
        env[f"AZ_BATCHAI_OUTPUT_{name}"] = folder
        each["pathPrefix"].drop(ARTIFACT_STORE_NOTE)
    if tool == "pytorch":
        backend = settings["communicationBackend"].text()
        if backend:
            env["AZ_BATCHAI_PYTORCH_BACKEND"] = backend.lower()
    return env | read_env(properties["environmentVariables"])


def _add_notes(properties: Field, job: dict[str, Any]) -> None:
    """Add notes on the properties that nasq leaves out or handles differently."""
    properties["nodeCount"].note(
        "ranks go wherever slots are free, and get no GPU until you add `gpus: 1` to the job"
    )
    properties["mountVolumes"].drop(
        "put their folders beside the job file, or set AZ_BATCHAI_JOB_MOUNT_ROOT on the workers"
    )
    properties["stdOutErrPathPrefix"].drop("`nasq logs` shows the output")
    properties["secrets"].drop("list their names in the job's `secrets`, and set them where you submit it")
    if "AZ_BATCHAI_SHARED_JOB_TEMP" in repr(job):
        properties.note(
            "to span machines, set AZ_BATCHAI_SHARED_JOB_TEMP on the workers to a folder that they share"
        )


def _seconds(duration: Field) -> float:
    """Convert an ISO 8601 duration to seconds."""
    found = _DURATION.fullmatch(duration.text())
    seconds = 0.0
    if found:
        units = zip(found.groups(), (604_800, 86_400, 3600, 60, 1), strict=True)
        seconds = sum(float(count or 0) * unit for count, unit in units)
    if not seconds:
        duration.refuse(f"{duration.text()!r:.80} is not a duration such as PT1H30M or P7D")
    return seconds
