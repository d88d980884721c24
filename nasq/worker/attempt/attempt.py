"""Running one rank of one attempt, from its lease to its outcome."""

import time
from contextlib import ExitStack, closing
from functools import partial

from nasq.compat.protocols import PROTOCOLS
from nasq.launchers.base import Request
from nasq.launchers.custom import preloaded
from nasq.launchers.protocol import LaunchContext
from nasq.launchers.registry import launchers
from nasq.ledger.messages import Outcome
from nasq.spec.job import NasJobSpec
from nasq.worker.attempt.artifact_sync import LocalSync, S3Sync
from nasq.worker.attempt.capture import Capture
from nasq.worker.attempt.env_vars import environment, trial_variables
from nasq.worker.attempt.lease import Holding
from nasq.worker.attempt.metrics import Metrics
from nasq.worker.attempt.monitor import TICK_SECONDS, Interruption, Program, supervise
from nasq.worker.attempt.outcome import DISMISSED, HANDED_BACK, failed, in_breach, judge, rejected
from nasq.worker.attempt.rungs import RungTracker
from nasq.worker.gang.setup import wire_up
from nasq.worker.gpus.health import trouble_with

_ABORTED = "mpiexec ended, as it does when a rank calls MPI_Abort or leaves without MPI_Finalize"
_GONE = "the ranks' rendezvous was killed"
_HEAD_START_SECONDS = 0.75
"""Rank 0 is stopped this much before the others, or their exit would crash it before it could save."""


def run_attempt(held: Holding, spec: NasJobSpec, files: LocalSync | S3Sync, kept: ExitStack) -> Outcome:
    """What the other ranks may still need when this one has ended is left open in `kept`."""
    context, lease = held.context, held.lease
    job = spec.stages()[lease.stage]
    tool, launcher, workspace = context.tools[job.tool], launchers()[job.tool], context.workspace
    _wait_for_working_gpus(held, job.tool)
    code = workspace.code(
        lease.code, lambda: context.retry_while_unreachable(context.ledger.read.code, lease.code)
    )
    files.open()
    metrics_file = workspace.empty_metrics_file()

    wiring = wire_up(held, tool, launcher.ports(job), kept)
    request = Request(
        job,
        lease.params,
        spec.metric.name,
        tool.python,
        lease.rank,
        wiring.replicas,
        wiring.interface,
        tool.transport,
    )
    variables = wiring.variables | trial_variables(
        lease, request, context.member.gpus, files.paths, metrics_file
    )
    protocol = PROTOCOLS[job.protocol]()
    around = LaunchContext(spec.space, context.inherited | variables, code, workspace.scratch_folder())
    launch = protocol.launch(launcher, request, around)
    programs = [
        Program(
            each.command,
            environment(context.inherited, each, request, variables, workspace.runtime),
            server and f"server {server}",
        )
        for server, each in [(None, launch), *launch.servers.items()]
        if each.command
    ]
    competes = lease.stage == "search" and lease.rank == 0
    constraints = spec.constraints if competes else []
    metrics = Metrics(
        lease.metrics,
        job.metric_patterns,
        spec.metric.name,
        [c.metric for c in constraints],
        protocol.translated,
    )
    if competes and spec.search.early_stopping:
        held.climber = RungTracker(spec, spec.search.early_stopping)

    def interruption() -> Interruption | None:
        if lease.gang and metrics.rejection is not None:  # it may be waiting for the others as it exits
            return Interruption(rejected(metrics))
        if broken := in_breach(constraints, metrics.final):
            return Interruption(broken)
        if held.climber and held.climber.has_risen(metrics.step):
            held.tick_now()
        held.pass_on_news()
        if (launch.follows or not launch.command) and held.verdict == "done":
            return Interruption(DISMISSED)
        if wiring.rendezvous and wiring.rendezvous.has_ended():
            return Interruption(failed(_ABORTED if tool.transport and tool.transport.mpiexec else _GONE))
        return held.interruption()

    with closing(Capture(metrics, files.paths.log, metrics_file)) as capture:
        notes = [*files.notes, *filter(None, [lease.cards and context.gpu_warnings.get(job.tool)])]
        capture.add_note("".join(f"nasq: {note}\n" for note in notes).encode(errors="replace"))
        held.capture = capture
        if (modules := preloaded(launcher, request, launch)) is not None:
            per_attempt = {*variables, *launcher.per_attempt} - {"NASQ_JOB_ID", "CUDA_DEVICE_ORDER"}
            programs[0] = context.fork_servers.warmed(
                programs[0], modules, code, per_attempt, capture.add_note, held.check
            )
        run = partial(
            supervise,
            cwd=code,
            capture=capture,
            timeout=job.timeout,
            lease_seconds=context.member.lease_seconds,
            grace=context.settings.grace_seconds,
            interruption=interruption,
            while_stopping=files.while_stopping,
            delay=_HEAD_START_SECONDS if lease.rank and launch.command else 0,
            tick=TICK_SECONDS if lease.gang or held.climber else min(context.member.lease_seconds / 32, 0.5),
        )
        if job.prepare:
            program, ended = run([Program(job.prepare, programs[0].env, "prepare")])
        if not job.prepare or (ended.status == 0 and not ended.abandoned):
            program, ended = run(programs)
        if ended.status == 0 and not program.role and lease.rank == 0:
            capture.add_report(protocol.final_report(metrics.value is not None))
        if context.is_leaving():  # a supervisor may have signalled the trial itself, and cut it short
            return HANDED_BACK
        output = capture.log.tail(4000).decode(errors="replace")
        return judge(
            ended,
            metrics,
            output,
            explanation=launcher.explain(request, output) if ended.status else None,
            metric=spec.metric if lease.rank == 0 else None,
            constraints=constraints,
            program=program.command[0],
            role=program.role,
            worker=context.member.name,
        )


def _wait_for_working_gpus(held: Holding, tool: str) -> None:
    """Return once the driver offers the attempt's GPUs, so that it cannot start on the CPU unnoticed.

    The trial is handed back only when the fleet knows of the fault, or this worker would be given it again.
    """
    context = held.context
    real = [
        card for card in held.lease.cards if card.startswith(("GPU-", "MIG-"))
    ]  # declared ids start with a host
    while real and (trouble := trouble_with(real)):
        held.trouble = f"waits for its GPUs, since {trouble}"
        published = context.retry_while_unreachable(context.ledger.read.fleet).latest(context.member)
        if not set(real) <= {gpu.id for gpu in published.working_gpus(tool, None)}:
            raise Interruption(Outcome(state="queued", reason=f"on worker {published.name}, {trouble}"))
        held.check()
        time.sleep(min(context.member.lease_seconds / 8, 2))
    held.trouble = ""
