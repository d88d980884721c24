"""Convert a Vertex AI `NasJob` to the fields of a nasq job file. This module does no I/O."""

import re
from itertools import pairwise, takewhile
from typing import Any

from nasq.compat.pyglove import space_of
from nasq.compat.reader import ARTIFACT_STORE_NOTE, IMAGE_NOTE, Field, read_env
from nasq.launchers.custom import ENTRYPOINT
from nasq.spec.job import NasJobSpec
from nasq.spec.loader import read_embedded
from nasq.spec.tools import accelerator_name

_ALGORITHMS = {0: "MULTI_TRIAL_ALGORITHM_UNSPECIFIED", 1: "REINFORCEMENT_LEARNING", 2: "GRID_SEARCH"}
_GOALS = {0: "GOAL_TYPE_UNSPECIFIED", 1: "MAXIMIZE", 2: "MINIMIZE"}
_LATENCY_FLAGS = ("target_device_latency_ms", "target_latency_millisec")
"""With one of these above 0, Google's prebuilt trainer or that of its tutorial waits for a measurement."""
_DEVICE_LABEL = "target-device"
_ACCELERATORS = {
    0: "ACCELERATOR_TYPE_UNSPECIFIED",
    1: "NVIDIA_TESLA_K80",
    2: "NVIDIA_TESLA_P100",
    3: "NVIDIA_TESLA_V100",
    4: "NVIDIA_TESLA_P4",
    5: "NVIDIA_TESLA_T4",
    6: "TPU_V2",
    7: "TPU_V3",
    8: "NVIDIA_TESLA_A100",
    9: "NVIDIA_A100_80GB",
    10: "TPU_V4_POD",
    11: "NVIDIA_L4",
    12: "TPU_V5_LITEPOD",
    13: "NVIDIA_H100_80GB",
    14: "NVIDIA_H100_MEGA_80GB",
    15: "NVIDIA_H200_141GB",
    16: "NVIDIA_B200",
    17: "NVIDIA_GB200",
    18: "NVIDIA_RTX_PRO_6000",
}


def is_nas_job(document: Field) -> bool:
    return document["nasJobSpec"].is_given


def nas_job(
    document: Field, command: list[str] | None, earlier: tuple[str, NasJobSpec] | None
) -> dict[str, Any]:
    """Convert a `NasJob` to the fields of a job file.

    `command` replaces the container image's entry point. `earlier` is the id and the spec of the nasq job
    that this job resumes, if any.
    """
    spec = document["nasJobSpec"]
    algorithm = spec["multiTrialAlgorithmSpec"].required()
    if spec["resumeNasJobId"].text() and not earlier:
        spec["resumeNasJobId"].refuse(
            "add --warm-start ID, with the id of the nasq job that this one resumes"
        )
    job: dict[str, Any] = {}
    name = document["displayName"].text()
    if name:
        job["name"] = name
    if not earlier:
        job |= _search_fields(spec, algorithm, None)
    else:
        earlier_id, earlier_spec = earlier
        job |= _search_fields(spec, algorithm, earlier_spec)
        job["warm_start"] = earlier_id
        algorithm["searchTrialSpec"]["maxTrialCount"].note(
            f"these come on top of the trials of job {earlier_id}"
        )
        # Google's tools write every argument as a flag, so the words before the first are the entry point.
        before = takewhile(lambda word: not word.startswith("--"), earlier_spec.search.job.command or ())
        command = command or list(before)

    search, train = algorithm["searchTrialSpec"].required(), algorithm["trainTrialSpec"]
    blocks = [search["searchTrialJobSpec"].required()]
    stage = _stage(blocks[0], command)
    measure = _measure_stage(blocks[0], stage["command"])
    if measure:
        job["measure"] = measure
    job["search"] = {
        "max_trial_count": search["maxTrialCount"].integer(1),
        "max_parallel_trial_count": search["maxParallelTrialCount"].integer(1),
    }
    most_failed = search["maxFailedTrialCount"].integer()
    if most_failed:
        job["search"]["max_failed_trial_count"] = most_failed
    job["search"]["job"] = stage
    if command and stage["command"][: len(command)] != command:
        blocks[0].note("has a command of its own, which is used in place of the one given")
    if train:
        blocks.append(train["trainTrialJobSpec"].required())
        job["train"] = {
            "frequency": train["frequency"].integer(1),
            "max_parallel_trial_count": train["maxParallelTrialCount"].integer(1),
            "job": _stage(blocks[1], command),
        }
    timeouts = [(_seconds(block["scheduling"]["timeout"]), block) for block in blocks]
    longest = max(seconds for seconds, _ in timeouts)
    if longest:
        job["timeout"] = longest
    for seconds, block in timeouts:
        if 0 < seconds < longest:
            block["scheduling"]["timeout"].note(
                "left out; a job has one timeout, and the other stage's is longer"
            )
    return job


def _search_fields(spec: Field, algorithm: Field, earlier: NasJobSpec | None) -> dict[str, Any]:
    """Return the job's metric, algorithm and search space.

    If the job resumes the job `earlier`, any of the three that it omits is taken from `earlier`.
    """
    known = {}
    if earlier:
        known = earlier.model_dump(mode="json")
    metric, how, space = algorithm["metric"], algorithm["multiTrialAlgorithm"], spec["searchSpaceSpec"]
    found: dict[str, Any] = {name: known[name] for name in ("metric", "algorithm", "space") if name in known}
    if metric or not earlier:
        if metric["goal"].enum(_GOALS) == "MINIMIZE":
            goal = "minimize"
        else:
            goal = "maximize"
        found["metric"] = {"name": metric["metricId"].required().text(), "goal": goal}
    if how or not earlier:
        if how.enum(_ALGORITHMS) == "GRID_SEARCH":
            found["algorithm"] = "grid"
        else:
            found["algorithm"] = "reinforce"
    if space or not earlier:
        found["space"] = space_of(space.embedded(read_embedded(space.required().text(), space.refuse)))
    return found


def _stage(block: Field, entry_point: list[str] | None) -> dict[str, Any]:
    """Convert the Vertex AI worker pools of the search or the train stage to that stage's `job` field.

    Vertex AI's pools are, in order: the chief, the workers, the parameter servers and the evaluators.
    """
    pools = list(block["workerPoolSpecs"])
    if not pools or not pools[0]:
        block["workerPoolSpecs"].refuse("needs a first pool")
    first = _replica(pools[0], entry_point)
    job: dict[str, Any] = {"protocol": "vertex", **first}
    counts = [0, 0, 0]
    for role, pool in enumerate(pools[:3]):
        if pool:
            counts[role] = max(pool["replicaCount"].integer(), 1)
    if not entry_point and first["command"][0] != ENTRYPOINT:
        entry_point = first["command"]
    for role, pool in enumerate(pools[1:3], 1):
        if not pool:
            continue
        other = _replica(pool, entry_point)
        same = ["image", "command", "env"]
        if role != 2:
            same += ["gpus", "accelerator"]
        differing = [name for name in same if other.get(name) != first.get(name)]
        if differing:
            pool.note(
                f"its own {' and '.join(differing)} left out; every replica uses the first pool's settings"
            )
        if role == 2 and other.get("gpus"):
            pool["machineSpec"].note("its GPUs left out; parameter servers get none")
        if not pool["replicaCount"]:
            pool.note("has no count of replicas, so it gets one")
    for pool in pools[3:]:
        pool.drop("nasq runs no evaluators")
    if counts[0] + counts[1] > 1:
        job["replicas"] = counts[0] + counts[1]
    if counts[2]:
        job |= {"tool": "tensorflow", "parameter_servers": counts[2]}
    if block["scheduling"]["disableRetries"].flag():
        job["max_attempts"] = 1
    block["baseOutputDirectory"].drop(ARTIFACT_STORE_NOTE)
    return job


def _measure_stage(block: Field, command: list[str]) -> dict[str, Any] | None:
    """Return a measure stage in place of Vertex AI's latency calculator, if the trainer's flags ask for one.

    The calculator is a job of its own there, so a `NasJob` says nothing else about it.
    """
    words = []
    for word in command:
        if word.startswith("-"):
            words += word.split("=", 1)
        else:
            words.append(word)
    flags = {
        name.lstrip("-").replace("-", "_"): value
        for name, value in pairwise([*words, "--"])
        if name.startswith("-") and not re.fullmatch(r"0*\.?0*|false|none", value, re.IGNORECASE)
    }
    if not any(name in flags for name in _LATENCY_FLAGS):
        name = next((name for name in flags if "latency" in name), None)
        if name:
            block.note(
                f"its trainer has --{name}; if it waits for model_latency.json, add a measure stage with "
                "`input: saved_model`, or it will wait in vain"
            )
        else:
            block.note(
                "if its trainer exports saved_model/ and waits for model_latency.json, add a measure stage "
                "with `input: saved_model`, or each trial will wait in vain"
            )
        return None
    block.note(
        "its trainer waits for a latency calculator, and the measure stage takes that place. On the target "
        f"device, install TensorFlow and run `nasq worker --label {_DEVICE_LABEL} --reserved`. To time on "
        "its GPU, add `gpus: 1` to measure.job. If you had a calculator of your own, replace the function"
    )
    job = {"tool": "tensorflow", "function": "nasq.saved_model:measure", "labels": [_DEVICE_LABEL]}
    return {"input": "saved_model", "max_parallel_trial_count": 1, "job": job}


def _replica(pool: Field, entry_point: list[str] | None) -> dict[str, Any]:
    """Convert one worker pool to the command, the environment and the GPUs of a replica."""
    package = pool["pythonPackageSpec"]
    if package and not pool["containerSpec"]:
        task, program = package, ["python", "-m", package["pythonModule"].required().text()]
        image = package["executorImageUri"]
        package["packageUris"].drop("put the package's source beside the job file")
    else:
        task = pool["containerSpec"].required()
        image = task["imageUri"]
        program = [word.text() for word in task["command"]] or entry_point or [ENTRYPOINT]
        if program == [ENTRYPOINT]:
            image.required()
        elif task["command"] and image.text():
            task["command"].note("starts in the job's code folder, and not in the image's WORKDIR")
    for word in task["args"]:
        if word.text().startswith("--retrain_search_job_dir"):
            word.note(
                "the trainer must find this folder itself; to train a nasq job's trials, use `nasq promote`"
            )
    replica: dict[str, Any] = {"command": program + [word.text() for word in task["args"]]}
    if image.text():
        replica["image"] = image.text()
        if program == [ENTRYPOINT]:
            image.note("needs workers with --containers; to run a trainer beside the job file, add --command")
        else:
            image.note(IMAGE_NOTE)
    env = read_env(task["env"])
    if env:
        replica["env"] = env
    machine = pool["machineSpec"]
    kind, count = machine["acceleratorType"].enum(_ACCELERATORS), machine["acceleratorCount"].integer()
    if kind.startswith("TPU"):
        machine["acceleratorType"].note("left out, with its count; nasq has no TPUs")
    elif count:
        replica["gpus"] = count
        if kind != _ACCELERATORS[0]:
            replica["accelerator"] = accelerator_name(kind)
    elif kind != _ACCELERATORS[0]:
        machine["acceleratorType"].note("left out; its count is 0")
    for unused in (machine["machineType"], pool["diskSpec"]):
        unused.drop("trials run on your own workers")
    return replica


def _seconds(duration: Field) -> float:
    """Convert a protobuf duration, given as text or as a mapping, to seconds."""
    if duration.is_mapping:
        return duration["seconds"].number() + duration["nanos"].number() / 1e9
    text = duration.text()
    if not re.fullmatch(r"(\d+(\.\d+)?[sS]?)?", text):
        duration.refuse(f"{text!r:.80} is not a duration such as 3600s")
    return float(text.rstrip("sS") or 0)
