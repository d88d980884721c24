"""Run one attempt on this worker, or one rank of it if the trial is distributed."""

import errno
import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from nasq._util.files import has_files, is_empty_folder
from nasq.artifacts.folder import FolderStore
from nasq.artifacts.links import CopyRule
from nasq.compat.protocols import PROTOCOLS
from nasq.guard.process import Exit
from nasq.launchers.base import Request
from nasq.launchers.custom import modules_to_preload
from nasq.launchers.flags import UnsendableError
from nasq.launchers.registry import launchers
from nasq.model.lease import Lease, TrialStatus
from nasq.model.progress import Outcome, Progress
from nasq.policies.pruning import Pruner
from nasq.policies.result import Reports
from nasq.scheduling.slots import replicas_at_once
from nasq.spec.job import NasJobSpec
from nasq.spec.stages import stages_of
from nasq.worker.attempt.artifact_sync import (
    LocalSync,
    S3Sync,
    attempt_id,
    make_sync,
    missing_checkpoints,
    settle_links,
)
from nasq.worker.attempt.capture.capture import Capture
from nasq.worker.attempt.capture.curves import pack_curves
from nasq.worker.attempt.capture.metrics import Metrics
from nasq.worker.attempt.capture.recall import recall_earlier_attempts
from nasq.worker.attempt.launch.exec_limits import exceeded_limit
from nasq.worker.attempt.launch.processes import TICK_SECONDS, Interruption, Program, run_programs
from nasq.worker.attempt.launch.programs import (
    Planned,
    RankFolders,
    RankTask,
    best_for_objective,
    plan_programs,
)
from nasq.worker.attempt.lease import LeaseRenewer, Trouble, final_tail_bytes
from nasq.worker.attempt.observers.base import Observed, Observer
from nasq.worker.attempt.observers.data import DataDamage
from nasq.worker.attempt.observers.feasibility import FeasibilityCheck
from nasq.worker.attempt.observers.flower import FlowerReporter
from nasq.worker.attempt.observers.gpus import AttemptGpus
from nasq.worker.attempt.observers.judging import Judging
from nasq.worker.attempt.observers.latency_relay import LatencyRelay, fetch_model
from nasq.worker.attempt.observers.memory import MemoryKills
from nasq.worker.attempt.observers.pruning import Pruning
from nasq.worker.attempt.observers.ranks import OtherRanks
from nasq.worker.attempt.observers.silence import SilenceTracker
from nasq.worker.attempt.observers.stopping import Stopping
from nasq.worker.attempt.observers.timings import AttemptTimings
from nasq.worker.attempt.outcome import outcomes
from nasq.worker.attempt.outcome.conclusion import conclude, outcome_of_error
from nasq.worker.attempt.outcome.expected import expected_of
from nasq.worker.attempt.outcome.left_out import with_left_out_files
from nasq.worker.attempt.outcome.shutdown import is_shutting_down, seconds_to_wait
from nasq.worker.attempt.secrets import secrets_for
from nasq.worker.context import WorkerContext
from nasq.worker.gang.setup import POLL_SECONDS, Peers, join_gang, single_replica
from nasq.worker.host.disk import fills, size_of
from nasq.worker.host.network import address_towards

_SAME_IN_ALL_TRIALS = {"NASQ_JOB_ID", "NASQ_DATA", "CUDA_DEVICE_ORDER"}
"""The variables that a fork server has too, so that a preloaded module can read them."""
_HEAD_START_SECONDS = 0.75
"""Rank 0 gets SIGTERM this much earlier than the other ranks, whose exit could crash it before it saves."""


class Attempt:
    """An attempt that this worker has claimed, or one rank of it if the trial is distributed.

    `run` calls the phases in order: `prepare`, `rendezvous`, `launch`, `judge` and `finalize`. They run on
    the slot's main thread. The lease renewer has a thread, and so has the artifact sync with S3. Whatever
    else watches the trial is an `Observer`. `announce` sends a status to Flower.
    """

    def __init__(
        self, context: WorkerContext, lease: Lease, spec: NasJobSpec, announce: Callable[[TrialStatus], None]
    ) -> None:
        """Build the attempt's parts. The lease is not renewed yet, so nothing here may be slow."""
        self._context = context
        self._lease = lease
        self._spec = spec
        stage = stages_of(spec)[lease.stage]
        self._job = job = stage.job.model_copy(update=vars(lease.resources))
        self._protocol = PROTOCOLS[job.protocol]()
        self._resources = ExitStack()  # what the other ranks may still need when this rank has ended
        # A trial that is alone only for a timing gets no more cores than its peers.
        usual = lease.resources.model_copy(update={"exclusive": bool(stage.job.exclusive)})
        self._inherited = context.inherited(replicas_at_once(usual, context.member))
        self._trial_started = time.time() - lease.trial_age_ms / 1000

        is_first = lease.rank == 0  # only its metrics count
        self._expected = None
        if is_first:
            self._expected = expected_of(spec, stage)
        self._pruner = None
        if is_first and stage.source == "sampler" and spec.search.halving and not lease.baseline:
            self._pruner = Pruner(spec, spec.search.halving)
        self._metrics = self._new_metrics()
        self._metrics.attributes, self._metrics.suggested = lease.attributes, lease.suggested
        store, id = context.artifacts, attempt_id(lease)
        if isinstance(store, FolderStore):
            root = store.root
        else:
            root = context.workspace.attempt_folder()
        if isinstance(store, FolderStore) and is_first:  # so that it lasts as the checkpoints do
            self._metrics_file = root / id.reports
        else:
            self._metrics_file = context.workspace.metrics_file()
        self._capture = Capture(self._metrics, root / id.log, self._metrics_file)
        self._capture.warnings = lease.warnings

        observed, trouble = Observed(context, lease, spec, stage, self._capture), Trouble()
        self._gpus = AttemptGpus(observed, trouble, lambda: self._renewer.check())
        self._silence = SilenceTracker(
            lease, self._capture, lambda: self._sync.files, job.stall_timeout, context.member.lease_seconds
        )
        self._renewer: LeaseRenewer = LeaseRenewer(
            context.ledger.worker,
            lease,
            self._capture,
            lease_seconds=context.member.lease_seconds,
            is_stopping=context.is_stopping,
            trouble=trouble,
            pruner=self._pruner,
            silence=self._silence,
            gpu_peak=self._gpus.peak,
            apply=context.apply,
        )
        self._sync: LocalSync | S3Sync = make_sync(context, lease, root, self._renewer, trouble)
        self._stopping = self._stopping_for(observed)
        if job.image and self._stopping.answer_file:
            self._stopping.answer_file = context.workspace.in_own_folder(self._stopping.answer_file.name)
        constraints = spec.constraints if is_first else []
        self._observers: list[Observer] = [
            self._silence,
            FeasibilityCheck(observed, constraints),
            self._gpus,
            MemoryKills(observed),
            DataDamage(observed),
            AttemptTimings(observed),
            self._stopping,
        ]
        if is_first:  # before the others, since it tells of their delays
            self._observers.insert(0, FlowerReporter(observed, self._renewer, announce))
        if is_first and spec.measures_on_request and job.protocol == "vertex" and not stage.measures:
            self._observers.append(LatencyRelay(observed, self._sync, self._silence, trouble))

    def run(self) -> tuple[Outcome, Progress]:
        """Run the whole attempt. Return its outcome, and the metrics and log not yet in the ledger.

        The lease is renewed until the files are stored, the last update to Flower has been sent and, on rank
        0, all the other ranks have ended.

        Raises:
            UnreachableError: Redis or S3 was still unreachable when the worker had to stop.
        """
        with self._renewer, self._resources:
            with closing(self._sync):
                outcome = self.finalize(self._run_trial())
                if self._lease.rank == 0 and self._renewer.status != "lost":
                    pack_curves(self._context, self._lease, self._metrics.reports.points())
                has_output = None
                if self._lease.stage == "train":
                    has_output = has_files(self._sync.files.output)
            has_diverged = not math.isfinite(self._metrics.value or 0)
            outcome = conclude(self._context, self._lease, outcome, has_diverged=has_diverged)
        progress = self._renewer.unsent_progress(final_tail_bytes(outcome))
        return outcome, progress.model_copy(
            update={"manifest": self._sync.manifest, "has_output": has_output}
        )

    def remove_reports(self) -> None:
        """Delete the trial's metrics file once the ledger has its result, unless the attempt is lost."""
        if self._renewer.status != "lost":
            with suppress(OSError):
                self._metrics_file.unlink()

    def prepare(self) -> Path:
        """Unpack the job's code and restore the artifacts. Return the code's folder."""
        context, lease = self._context, self._lease
        code = context.workspace.code(lease.code, lambda: context.retry(context.ledger.read.code, lease.code))
        for lost in self._sync.restore():
            self._capture.warn(lost)
        self._metrics_file.open("wb", buffering=0).close()
        if lease.attempt > 1 and lease.rank == 0:
            recall_earlier_attempts(context, lease, self._metrics.reports, self._new_metrics)
        if lease.has_outdated_measurement:
            self._capture.warn("its measured metrics are from an older version of the measure stage")
        warning = missing_checkpoints(lease, self._sync.files.checkpoints)
        if warning:
            self._capture.warn(warning)
        return code

    def rendezvous(self) -> Peers:
        """Reserve this rank's ports. In a distributed trial, also wait until every rank is ready."""
        context, tool = self._context, self._job.tool
        ports = launchers()[tool].ports(self._job)
        if self._lease.gang is None:
            return single_replica(ports, self._resources)
        return join_gang(
            rank=self._lease.rank,
            worker=context.member.name,
            machine=context.member.machine,
            address=context.address or address_towards(context.ledger.address.host),
            ports=ports,
            has_gpus=bool(self._lease.gpus),
            transport=context.tool_for(self._job).transport,
            all_gather=self._all_gather,
            check=self._renewer.check,
            resources=self._resources,
        )

    def launch(self, code: Path, peers: Peers) -> Outcome:
        """Run the job's `prepare` command if it has one, then the trial's programs, and judge the result.

        Raises:
            Interruption: The worker stopped the programs, as for a cancel, pruning or a timeout.
        """
        context, launcher = self._context, launchers()[self._job.tool]
        self._open_log()
        request, launch, programs, variables, prepare = self._plan(code, peers)
        modules = modules_to_preload(launcher, request, launch)
        if modules is not None:
            per_attempt = {*variables, *launcher.per_attempt} - _SAME_IN_ALL_TRIALS
            programs[0] = context.fork_servers.attach(
                programs[0], modules, code, per_attempt, self._capture.add_note, self._renewer.check
            )
        if self._lease.gang:
            self._observers.append(OtherRanks(request, launch, peers, self._renewer))
        steps, started = [programs], time.monotonic()
        if prepare:
            steps.insert(0, [prepare])
        for step in steps:
            program, ended = self._run_step(step, code, has_command=bool(launch.command))
            if ended.status != 0 or ended.abandoned:
                break
        return self.judge(request, program, ended, time.monotonic() - started)

    def judge(self, request: Request, program: Program, ended: Exit, seconds_run: float) -> Outcome:
        """Return the outcome of a trial whose `program` has ended by itself."""
        if ended.status == 0 and not program.role and self._expected and self._expected.is_scored:
            self._capture.add_report(self._protocol.final_report(self._metrics.value is not None))
        if ended.not_started:
            too_long = exceeded_limit(program.command, program.env)
            if too_long:
                return outcomes.trial_error(too_long)
        patience = seconds_to_wait(
            ended,
            seconds_run,
            is_unsignalled=self._metrics.is_unsignalled,
            is_restart=self._lease.attempt > 1,
        )
        if is_shutting_down(self._context.is_stopping, within=patience):
            return outcomes.WORKER_STOPPING
        output = self._capture.log.text(4000)
        explanation = None
        if ended.status:
            explanation = launchers()[self._job.tool].explain(request, output)
        outcome = outcomes.judge(
            ended,
            self._metrics,
            output,
            explanation=explanation,
            expected=self._expected,
            program=program.command[0],
            role=program.role,
            worker=self._context.member.name,
        )
        if outcome.state == "succeeded" and self._expected and self._expected.is_scored:
            for warning in outcomes.unchecked_limits(self._metrics, self._expected):
                self._capture.warn(warning)
        if outcome.cause == "trial_error" and ended.status:
            outcome = with_left_out_files(self._context, self._lease, outcome, output)
            for observer in self._observers:
                outcome = observer.after_crash(outcome)
        return outcome

    def finalize(self, result: Outcome | Exception) -> Outcome:
        """Store the attempt's files, and return its final outcome.

        `result` is the outcome of running the trial, or the exception that ended the run. If the disk is full
        and this trial did not fill it, the trial is requeued. Its files may then be truncated, and are not
        stored.
        """
        worker = self._context.member.name
        if isinstance(result, OSError) and result.errno in (errno.ENOSPC, errno.EDQUOT):
            return self._requeue_for_full_disk()
        if isinstance(result, Outcome):
            outcome = result
        else:
            outcome = outcome_of_error(result, worker, "run it")
        if outcome.state == "failed":
            disk = self._context.disks.full()
            if disk:
                if not fills(self._sync.files.output.parent, disk):
                    return self._requeue_for_full_disk()
                outcome = outcomes.filled_disk(outcome, worker, disk)
        try:
            self._sync.store(outcome)
        except Exception as error:
            unstored = outcome_of_error(error, worker, "store its files")
            if outcome.state == "succeeded":  # no result without its model
                return unstored
        return outcome

    def _stopping_for(self, observed: Observed) -> Stopping:
        rule = self._spec.search.curve_stopping
        if self._pruner:
            return Pruning(observed, self._pruner, self._renewer)
        if rule and self._lease.rank == 0 and observed.stage.source == "sampler":
            return Judging(observed, rule, self._renewer, lambda: self._sync.files)
        return Stopping(observed)

    def _new_metrics(self) -> Metrics:
        lease, job = self._lease, self._job
        needed = self._expected.names if self._expected else ()
        reports = Reports(self._spec.metric, lease.stage, lease.measured)
        return Metrics(reports, job.metric_patterns, needed, PROTOCOLS[job.protocol]().translate_report)

    def _run_trial(self) -> Outcome | Exception:
        try:
            for observer in self._observers:
                observer.before_prepare(self._resources)
            code = self.prepare()
            peers = self.rendezvous()
            # The log must be complete before it is stored.
            with closing(self._capture):
                outcome = self._run_observed(code, peers)
                for observer in self._observers:
                    outcome = observer.after_exit(outcome)
                for warning in self._metrics.warnings():
                    self._capture.warn(warning)
                self._settle_links(outcome)
                return outcome
        except Exception as error:
            return error

    def _run_observed(self, code: Path, peers: Peers) -> Outcome:
        with ExitStack() as until_exit:
            for observer in self._observers:
                observer.before_launch(until_exit)
            try:
                return self.launch(code, peers)
            except UnsendableError as error:
                return outcomes.trial_error(str(error))
            except Interruption as interruption:
                return interruption.outcome

    def _plan(self, code: Path, peers: Peers) -> Planned:
        """Work out the trial's programs, and write the files that they are told of."""
        context, lease, workspace = self._context, self._lease, self._context.workspace
        secrets = secrets_for(context, lease, self._spec)
        self._capture.mask(secrets.values())
        task = RankTask(
            spec=self._spec,
            job=self._job,
            job_id=lease.job,
            trial=lease.trial,
            attempt=lease.attempt,
            version=lease.version,
            stage=lease.stage,
            proposal=lease.params,
            replicate=lease.replicate,
            suggested=lease.suggested,
            rank=lease.rank,
            devices=self._gpus.devices(),
            data=context.data_for(self._spec),
            secrets=secrets,
            jax_fraction=self._gpus.jax_fraction(),
            best=context.retry(best_for_objective, context.ledger.read, lease.job, self._spec),
        )
        folders = RankFolders(
            code=code,
            files=self._sync.files,
            metrics_file=self._metrics_file,
            slot=workspace.slot_folder(),
            scratch=workspace.scratch_folder(),
            runtime=workspace.runtime,
            answer_file=self._stopping.answer_file,
        )
        extra = {}
        if lease.input:
            extra["NASQ_SAVED_MODEL_DIR"] = str(folders.scratch / "saved_model")
        tool = context.tool_for(self._job)
        planned = plan_programs(task, folders, tool, peers, self._protocol, self._inherited, extra)
        if lease.input:
            fetch_model(context, lease.input, folders.scratch / "saved_model")
        return planned

    def _settle_links(self, outcome: Outcome) -> None:
        """Copy what the trial's links point to into its folders, before the next trial can change it."""
        files = self._sync.files
        is_lost = self._renewer.status == "lost"  # the folders may then be another attempt's
        if is_lost or (is_empty_folder(files.output) and is_empty_folder(files.checkpoints)):
            return
        limits_output = isinstance(self._sync, LocalSync) or outcome.state != "succeeded"
        rule = CopyRule(self._context.workspace.slot_folder(), self._trial_started, limits_output)
        shares_folders = self._lease.rank > 0 and isinstance(self._sync, LocalSync)
        for note in settle_links(files.output.parent, rule, outcome, only_workspace=shares_folders):
            self._capture.add_line(note)

    def _all_gather(self, number: int, text: str) -> list[str]:
        """Share `text` with the trial's other ranks, wait for theirs, and return the texts of all ranks.

        The ranks do this several times through Redis before they launch. `number` says which time this is.
        """
        while True:
            status, texts = self._context.retry(
                self._context.ledger.worker.exchange, self._lease, number, text
            )
            self._renewer.check(status)
            if texts is not None:
                return list(texts)
            time.sleep(POLL_SECONDS)

    def _open_log(self) -> None:
        lease = self._lease
        self._capture.open()
        if lease.requeued_for:
            self._capture.add_line(f"attempt {lease.attempt - 1} ended: {lease.requeued_for}")
        if lease.gpus:
            warning = self._context.gpu_warning(self._job)
            if warning:
                self._capture.add_line(warning)

    def _run_step(self, programs: list[Program], code: Path, *, has_command: bool) -> tuple[Program, Exit]:
        context, lease = self._context, self._lease
        delay = 0.0
        if lease.rank and has_command:
            delay = _HEAD_START_SECONDS
        tick = min(context.member.lease_seconds / 32, 0.5)
        if lease.gang or self._pruner:
            tick = TICK_SECONDS
        with self._silence:
            return run_programs(
                programs,
                code,
                self._capture,
                grace=context.grace_seconds,
                lease_seconds=context.member.lease_seconds,
                timeout=self._job.timeout,
                on_tick=self._on_tick,
                while_stopping=self._while_stopping,
                delay=delay,
                tick=lambda: min(tick, self._stopping.tick_seconds),
                has_shared_data=bool(self._job.sent_data),
            )

    def _on_tick(self) -> Interruption | None:
        """Report the running trial's new progress, and check whether to stop it. Called periodically.

        Return an `Interruption` if its programs must stop, and otherwise None.
        """
        for observer in self._observers:
            outcome = observer.on_tick()
            if outcome:
                return Interruption(outcome)
        self._renewer.renew_if_trial_reported()
        status = self._renewer.status
        if self._stopping.delays_signal(status) and not self._context.is_stopping():
            return None
        return self._renewer.interruption(status)

    def _while_stopping(self) -> None:
        self._stopping.while_stopping()
        self._sync.while_stopping()

    def _requeue_for_full_disk(self) -> Outcome:
        to_be_freed = 0
        if isinstance(self._sync, S3Sync):
            to_be_freed = size_of(self._sync.files.output.parent)
        return outcomes.disk_full(self._context.member.name, self._context.disks.record_full(to_be_freed))
