"""Run a recorded trial again in the foreground, without a worker, and without recording anything."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from nasq.artifacts.layout import AttemptFiles, AttemptId
from nasq.client.download import code_of, copy_checkpoints
from nasq.client.job import Job, connection_of
from nasq.client.secrets import read_secrets
from nasq.compat.protocols import PROTOCOLS
from nasq.errors import InputError, NasqError
from nasq.job_code.bundle import unpack
from nasq.launchers.registry import launchers
from nasq.model.records import TrialRecord
from nasq.policies.result import Reports
from nasq.rerun.packages import jobs_environment, jobs_image
from nasq.runtime.script import python_arguments
from nasq.spec.job import NasJobSpec
from nasq.spec.trial import TrialJobSpec
from nasq.worker.assets.data import fetched_data
from nasq.worker.attempt.capture.metrics import Metrics
from nasq.worker.attempt.capture.printed import LineBuffer
from nasq.worker.attempt.launch.env_vars import inheritance
from nasq.worker.attempt.launch.exec_limits import exceeded_limit
from nasq.worker.attempt.launch.processes import Program
from nasq.worker.attempt.launch.programs import RankFolders, RankTask, best_for_objective, plan_programs
from nasq.worker.containers.container import Container
from nasq.worker.environments.cache import EnvironmentCache
from nasq.worker.gang.setup import single_replica
from nasq.worker.host.capabilities import Capabilities
from nasq.worker.host.probe import Tool, Unserved, examine, examine_image
from nasq.worker.host.resources import cores
from nasq.worker.host.workspace import link_runtime

log = logging.getLogger(__name__)


def rerun_trial(job: Job, trial: TrialRecord, machine: Capabilities, *, debug: bool) -> tuple[int, Metrics]:
    """Run a trial from its start, as one replica. Return its exit status and what it has reported.

    With `debug`, an exception in its Python code opens the debugger.
    """
    connection = connection_of(job)
    settings = connection.settings
    version = code_of(connection.ledger.read, job.id, trial)
    spec, code = NasJobSpec.model_validate(version.spec), connection.ledger.read.code(version.digest or "")
    task = _task(job, trial, spec, machine)
    if trial.state != "succeeded":
        log.warning(
            "Trial %d is recorded as %s", trial.id, ": ".join(filter(None, [trial.state, trial.reason]))
        )
    inherited = inheritance(os.environ, settings.withheld_variables, cores(), 1)
    protocol = PROTOCOLS[task.job.protocol]()
    reports = Reports(spec.metric, trial.stage, _measured(job, trial))
    metrics = Metrics(reports, task.job.metric_patterns, (), protocol.translate_report)
    with ExitStack() as resources:
        if task.job.sent_data:
            log.warning("Using the job's data, which is fetched if needed")
            sent = resources.enter_context(fetched_data(settings, spec))
            task = replace(task, data={**task.data, **sent})
        python = machine.base_pythons.get(task.job.tool, sys.executable)
        container = None
        if task.job.image:
            container = resources.enter_context(jobs_image(job, task.job, machine.containers))
        if task.job.requirements:
            log.warning("Using an environment with %s, which is installed if needed", task.job.requirements)
            cache = EnvironmentCache(settings.home, inherited)
            environment = jobs_environment(job, trial.stage, task.job, code, cache, container or python)
            built = resources.enter_context(environment)
            python, container = built.python, built.container
        tool = _tool(task.job, python, container)
        scratch = tempfile.TemporaryDirectory(prefix="nasq-rerun-", ignore_cleanup_errors=True)
        folders = _folders(Path(resources.enter_context(scratch)), task, code)
        if spec.train and spec.train.inherit_checkpoints and trial.stage == "train" and trial.search_trial:
            copy_checkpoints(
                connection, job.id, job.trial(trial.search_trial), folders.files.checkpoints.parent
            )
        folders.files.checkpoints.mkdir(exist_ok=True)
        peers = single_replica(launchers()[task.job.tool].ports(task.job), resources)
        variables = {}
        if debug:
            variables = {"NASQ_PDB": "1", "HYDRA_FULL_ERROR": "1"}  # or Hydra swallows the exception

        def in_foreground(main: Program) -> Program:
            return _debuggable(main, task.job, tool) if debug else main

        planned = plan_programs(
            task, folders, tool, peers, protocol, inherited, variables, in_foreground=in_foreground
        )
        status = 0
        if planned.prepare:
            status = _run(planned.prepare, folders.code, metrics)
        if not status:
            status = _run(planned.programs[0], folders.code, metrics)
        for line in folders.metrics_file.read_text(errors="replace").splitlines():
            metrics.read_report(line)
    return status, metrics


def _measured(job: Job, trial: TrialRecord) -> dict[str, float]:
    if not trial.measurement:
        return {}
    return job.trial(trial.measurement).metrics


def _task(job: Job, trial: TrialRecord, spec: NasJobSpec, machine: Capabilities) -> RankTask:
    if trial.stage == "measure" and spec.measures_on_request:
        raise InputError(
            f"trial {trial.id} has timed a model that another trial exported, and that was not kept"
        )
    block = spec.stages().get(trial.stage) or spec.search.job
    if block.replicas > 1:
        log.warning("Warning: the trial had %d replicas, and runs here with one", block.replicas)
    devices = [gpu.device for gpu in machine.gpus if not gpu.trouble][: block.gpu_count]
    if len(devices) < block.gpu_count:
        log.warning("Warning: the trial had %d GPUs, and runs here with %d", block.gpu_count, len(devices))
    return RankTask(
        spec=spec,
        job=block.model_copy(update={"replicas": 1, "parameter_servers": 0}),
        job_id=job.id,
        trial=trial.id,
        attempt=1,
        version=trial.version or 1,
        stage=trial.stage,
        proposal=trial.proposal,
        replicate=trial.replicate,
        suggested=trial.suggested,
        rank=0,
        devices=devices,
        data=machine.declared_data(spec),
        secrets=read_secrets(spec),
        best=best_for_objective(connection_of(job).ledger.read, job.id, spec),
    )


def _tool(job: TrialJobSpec, python: str, container: Container | None) -> Tool:
    if job.tool not in launchers():
        raise InputError(f"no launcher for {job.tool} is installed here")
    if container:
        tool, advice = examine_image(launchers()[job.tool], container), "add it to the image"
    else:
        tool = examine(launchers()[job.tool], python, "find")
        advice = f"install it, or name another interpreter with --python {job.tool}=PATH"
    if isinstance(tool, Unserved):
        raise InputError(f"this machine cannot run {job.tool}: {tool.cause}; {advice}")
    return tool


def _folders(root: Path, task: RankTask, code: bytes) -> RankFolders:
    files = AttemptFiles.under(root, AttemptId(task.job_id, task.trial, 1))
    files.output.mkdir(parents=True)
    unpack(code, root / "code")
    metrics_file = root / "metrics.jsonl"
    metrics_file.touch()
    return RankFolders(
        code=root / "code",
        files=files,
        metrics_file=metrics_file,
        slot=root,
        scratch=root / "scratch",
        runtime=link_runtime(root),
    )


def _debuggable(program: Program, job: TrialJobSpec, tool: Tool) -> Program:
    """Return a program that opens the debugger on an exception. A function's own program does."""
    if job.function:
        return program
    arguments = python_arguments(program.command)
    if program.command[0] != tool.trials_python or not arguments:
        raise InputError("--pdb needs a function, `python SCRIPT.py` or `python -m MODULE`")
    return replace(program, command=[tool.trials_python, "-m", "nasq.runtime.script", *arguments])


def _run(program: Program, cwd: Path, metrics: Metrics) -> int:
    """Run a program on this terminal. Its output passes through here only if metrics must be read from it."""
    stdout = stderr = None
    if metrics.reads_output:
        stdout, stderr = subprocess.PIPE, subprocess.STDOUT
    on_host = program.kept or program
    try:
        process = subprocess.Popen(on_host.command, cwd=cwd, env=on_host.env, stdout=stdout, stderr=stderr)
    except OSError as error:
        too_long = exceeded_limit(program.command, program.env)
        raise NasqError(too_long or f"cannot start {program.command[0]}: {error.strerror}") from None
    handlers = {
        # The terminal sends SIGINT to the trial too.
        signal.SIGINT: signal.signal(signal.SIGINT, lambda *_: None),
        signal.SIGTERM: signal.signal(signal.SIGTERM, lambda *_: process.terminate()),
    }
    with process:
        lines = LineBuffer()
        if process.stdout:
            while chunk := os.read(process.stdout.fileno(), 1 << 16):
                sys.stdout.buffer.write(chunk)
                sys.stdout.flush()
                for line in lines.feed(chunk):
                    metrics.read_output(line)
        for line in lines.flush():
            metrics.read_output(line)
        metrics.finish_output()
    for number, handler in handlers.items():
        signal.signal(number, handler)
    if program.kept:
        program.kept.raise_if_failed()
    return process.returncode
