"""Work out the commands and environments of one rank of a trial, for a worker or for `nasq rerun`."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nasq.artifacts.layout import AttemptFiles
from nasq.launchers.base import Launch, Request
from nasq.launchers.placeholders import own_names
from nasq.launchers.protocol import LaunchContext, TrialProtocol
from nasq.launchers.registry import launchers
from nasq.ledger.commands.queries import Queries
from nasq.model.records import TrialRecord
from nasq.runtime.suggestions import BY_USER, REPEAT, place_of, values_of, without_markers
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.space import flat_decisions
from nasq.spec.trial import TrialJobSpec
from nasq.spec.values import Params, flatten, trial_seed
from nasq.worker.attempt.launch.env_vars import environment, jax_limit, move_to_files, thread_counts
from nasq.worker.attempt.launch.processes import Program
from nasq.worker.containers.choice import Mount
from nasq.worker.containers.variables import portable
from nasq.worker.gang.setup import Peers
from nasq.worker.host.probe import Tool


@dataclass(frozen=True, kw_only=True)
class RankTask:
    """What one rank of one attempt must run."""

    spec: NasJobSpec
    job: TrialJobSpec
    """The stage's block, with this trial's resources."""
    job_id: str
    trial: int
    attempt: int
    version: int
    stage: StageName
    proposal: Params
    replicate: int
    suggested: Mapping[str, Any]
    """What an Optuna objective has asked for in the architecture's earlier trials and attempts."""
    rank: int
    devices: list[str]
    """Its GPUs, as CUDA names them."""
    best: TrialRecord | None
    """What `best_for_objective` returns."""
    data: Mapping[str, str]
    """The path of each of the job's data, by name."""
    secrets: Mapping[str, str] = field(repr=False)
    jax_fraction: float | None = None
    """The part of each GPU that JAX may use."""


@dataclass(frozen=True, kw_only=True)
class RankFolders:
    """The local paths that one rank of an attempt uses."""

    code: Path
    files: AttemptFiles
    metrics_file: Path
    slot: Path
    """A folder for small files, which the next attempt overwrites."""
    scratch: Path
    """A folder for temporary files, which does not exist yet."""
    runtime: Path
    """A folder that holds only the package `nasq`."""
    answer_file: Path | None = None
    """Where an Optuna objective reads whether it should stop early. A container sees its whole folder."""


class Planned(NamedTuple):
    request: Request
    launch: Launch
    programs: list[Program]
    variables: dict[str, str]
    """The environment variables that differ from attempt to attempt."""
    prepare: Program | None
    """What runs before the `programs`."""


def best_for_objective(read: Queries, job_id: str, spec: NasJobSpec) -> TrialRecord | None:
    """Read the best search trial so far for an Optuna objective, whose `trial.study` shows it."""
    if not spec.learns_space or spec.objectives:
        return None
    leaders = read.leaders(job_id, "search", 1)
    return leaders[0] if leaders else None


def plan_programs(
    task: RankTask,
    folders: RankFolders,
    tool: Tool,
    peers: Peers,
    protocol: TrialProtocol,
    inherited: Mapping[str, str],
    extra_variables: Mapping[str, str],
    *,
    in_foreground: Callable[[Program], Program] | None = None,
) -> Planned:
    """Return a rank's programs, and write the files that they name.

    `in_foreground` is for programs that read a terminal. It may change the trial's own program.

    Raises:
        UnsendableError: The trial's parameters do not fit in its command.
    """
    spec, files = task.spec, folders.files
    if tool.container:
        inherited = portable(inherited) | tool.container.search_paths
    inherited = {**inherited, **thread_counts(task.job.cpus), **task.secrets}
    seed = trial_seed(spec.seed, task.proposal, task.replicate)
    own_values = map(
        str, (files.output, files.checkpoints, seed, task.trial, task.stage, *task.data.values())
    )
    space = None if spec.learns_space else spec.space
    request = Request(
        task.job,
        _params(task),
        spec.metric.name,
        tool.trials_python,
        task.rank,
        peers.replicas,
        peers.interface,
        tool.transport,
        space,
        dict(zip(own_names(task.data), own_values, strict=True)),
    )
    variables = {**peers.variables, **_trial_variables(task, request, folders), **extra_variables}
    variables |= jax_limit(task.jax_fraction, {*inherited, *task.job.env})
    variables, texts = move_to_files(variables, folders.slot)
    for path, text in texts.items():
        path.unlink(missing_ok=True)  # the last trial may have made it read-only
        path.write_text(text)
    context = LaunchContext(spec.space, {**inherited, **variables}, folders.code, folders.scratch)
    launch = protocol.launch(launchers()[task.job.tool], request, context)
    servers = [(f"server {name}", server) for name, server in launch.servers.items()]
    programs = [
        Program(each.command, environment(inherited, each, request, variables, folders.runtime), role)
        for role, each in [(None, launch), *servers]
        if each.command
    ]
    prepare = None
    if task.job.prepare:
        prepare = Program(task.job.prepare, programs[0].env, "prepare")
    if in_foreground:
        programs[0] = in_foreground(programs[0])
    if tool.container:
        mounts = _mounts(folders, [*task.data.values(), *texts])
        if "PMIX_SERVER_TMPDIR" in peers.variables:  # Open MPI's ranks share files with their mpiexec
            mounts.append(Mount.at_same_path(peers.variables["PMIX_SERVER_TMPDIR"]))
        keep = partial(
            tool.container.keep,
            in_gang=request.world_size > 1,
            uses_mpi=bool(tool.transport and tool.transport.mpiexec),
            is_interactive=bool(in_foreground),
        )

        def contained(each: Program) -> Program:
            return replace(each, kept=keep(each.command, each.env, folders.code, folders.scratch, mounts))

        programs = list(map(contained, programs))
        if prepare:
            prepare = contained(prepare)
    return Planned(request, launch, programs, variables, prepare)


def _mounts(folders: RankFolders, read_only: Iterable[str | Path]) -> list[Mount]:
    """Return what a trial's container sees of the host. The slot's folder has other jobs' code too."""
    package = folders.runtime / "nasq"
    writable = [folders.code, folders.files.output.parent]
    if not folders.metrics_file.is_relative_to(folders.files.output.parent):
        writable.append(folders.metrics_file)
    if folders.answer_file:  # which is replaced, so that a mount of the file itself would go stale
        writable.append(folders.answer_file.parent)
    return [
        Mount(str(package.resolve()), str(package), is_read_only=True),
        *(Mount.at_same_path(path, is_read_only=True) for path in read_only),
        *map(Mount.at_same_path, writable),
    ]


def _params(task: RankTask) -> Params:
    """Return the trial's `params`. For an Optuna objective, they are the answers that it may ask for."""
    if not task.spec.learns_space:
        return without_markers(task.proposal)
    proposal, asked = without_markers(task.proposal), values_of(task.suggested)
    if task.job.protocol == "optuna":
        return flatten(proposal) | asked
    return asked or proposal


def _trial_variables(task: RankTask, request: Request, folders: RankFolders) -> dict[str, str]:
    """Return the variables that tell a trial its parameters, rank, GPUs and folders."""
    spec = task.spec
    objectives = {each.name: each.goal for each in spec.all_objectives}
    goals = {
        "objectives": objectives,
        "use": spec.metric.use,
        "limited": [c.metric for c in spec.constraints],
    }
    variables = {
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # so that an index means what it does in nvidia-smi
        "NASQ_GPUS": ",".join(task.devices),  # see runtime/startup/nasq_gpus.py
        "CUDA_VISIBLE_DEVICES": ",".join(task.devices),
        "NASQ_PARAMS": json.dumps(request.params),
        "NASQ_ARGS": json.dumps(request.job.args),
        "NASQ_DATA": json.dumps(dict(task.data)),
        "NASQ_GOALS": json.dumps(goals),
        "NASQ_SEED": request.placeholders["nasq.seed"],
        "NASQ_STAGE": task.stage,
        "NASQ_JOB_ID": task.job_id,
        "NASQ_TRIAL_ID": str(task.trial),
        "NASQ_ATTEMPT": str(task.attempt),
        "NASQ_VERSION": str(task.version),
        "NASQ_RANK": str(request.rank),
        "NASQ_WORLD_SIZE": str(request.world_size),
        "NASQ_PEERS": ",".join(replica.at() for replica in request.replicas),
        "NASQ_OUTPUT_DIR": str(folders.files.output),
        "NASQ_CHECKPOINT_DIR": str(folders.files.checkpoints),
        "NASQ_METRICS_FILE": str(folders.metrics_file),
    }
    if task.job.protocol == "optuna":
        variables["NASQ_OPTUNA"] = json.dumps(_optuna_arguments(task, folders.answer_file))
    return variables


def _optuna_arguments(task: RankTask, answer_file: Path | None) -> dict[str, Any]:
    """Return what an Optuna objective's `trial` is made from."""
    spec = task.spec
    without_repeat = {key: each for key, each in task.proposal.items() if key != REPEAT}
    arguments: dict[str, Any] = {
        "number": task.trial - 1,
        "seed": trial_seed(spec.seed, without_repeat),
        "declared": list(flat_decisions(spec.space)),
        "enqueued": [],
        "fixed": [],
        "is_whole": task.stage == "train",
        "must_ask": task.stage == "train" and not spec.measures_first,  # which may have asked for more
        "place": place_of(task.proposal, spec.seed),
        "best": None,
        "answer_file": None,
    }
    if BY_USER in task.proposal:
        arguments["enqueued"] = list(without_markers(task.proposal))
    if task.stage == "train" or (task.stage == "search" and spec.measures_first):
        arguments["fixed"] = list(task.suggested)
    if task.best:
        arguments["best"] = {"value": task.best.value, "params": task.best.params}
    if answer_file:
        arguments["answer_file"] = str(answer_file)
    return arguments
