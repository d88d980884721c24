"""What a slot does with a trial's message: claim, run, finish."""

import logging
import os
import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import lru_cache
from typing import TypeVar

from nasq.artifacts import Artifacts
from nasq.errors import NasqError, UnreachableError
from nasq.launchers.launcher import Request
from nasq.launchers.registry import launchers
from nasq.ledger.ledger import Ledger
from nasq.ledger.members import Gpu, Member
from nasq.ledger.messages import Lease, NoRoom, Outcome, Standing
from nasq.ledger.script import NoSuchJob
from nasq.placement import loads_ahead_of, pick_gpus
from nasq.queue.dispatch import Dispatcher
from nasq.settings import Settings
from nasq.spec.job import NasJobSpec
from nasq.spec.tools import ToolType
from nasq.worker.capture import Capture
from nasq.worker.environment import base_environment, trial_variables
from nasq.worker.lease import LeaseKeeper
from nasq.worker.metrics import Metrics
from nasq.worker.outcome import failed, judge
from nasq.worker.supervise import Interruption, supervise
from nasq.worker.workspace import Workspace

log = logging.getLogger(__name__)

_T = TypeVar("_T")
_HANDED_BACK = Outcome(state="queued")
_STILL_QUEUED = Standing(state="queued")


class Runner:
    def __init__(
        self,
        ledger: Ledger,
        dispatcher: Dispatcher,
        member: Member,
        pythons: dict[ToolType, str],
        settings: Settings,
        workspace: Workspace,
        is_leaving: Callable[[], bool],
    ) -> None:
        self._ledger = ledger
        self._dispatcher = dispatcher
        self._member = member
        self._pythons = pythons
        self._lease_seconds = settings.lease_seconds
        self._artifacts = Artifacts(settings.artifact_folder)
        self._workspace = workspace
        self._is_leaving = is_leaving
        self._spec: Callable[[str, int], NasJobSpec] = lru_cache(maxsize=64)(
            lambda job, revision: ledger.read.spec(job)
        )

    def run(self, job: str, trial: int, chord: str | None) -> Standing:
        # Redis stayed away until the worker left, or the job is gone: the reconciler does the rest.
        with suppress(UnreachableError, NoSuchJob):
            if not self._is_leaving():
                claimed = self._claim(job, trial, chord)
                return claimed if isinstance(claimed, Standing) else self._hold(*claimed, chord)
            self._dispatcher.send(self._ledger.worker.pass_on(job, trial))
        return _STILL_QUEUED

    def _claim(self, job: str, trial: int, chord: str | None) -> tuple[Lease, list[Gpu]] | Standing:
        token = secrets.token_hex(8)
        gpus: list[Gpu] | None = []
        while gpus is not None:
            claim = (job, trial, chord, self._member, token, gpus, self._lease_seconds)
            answer, outbox = self._insist(self._ledger.worker.claim, *claim)
            self._dispatcher.send(outbox)
            if not isinstance(answer, NoRoom):
                return (answer, gpus) if isinstance(answer, Lease) else answer
            fleet = self._insist(lambda: self._ledger.read.fleet(parked=True))
            gpus = pick_gpus(answer.need, self._member.gpus, loads_ahead_of(job, trial, answer.rank, fleet))
        self._dispatcher.send(self._insist(self._ledger.worker.park, job, trial))
        return _STILL_QUEUED

    def _hold(self, lease: Lease, gpus: list[Gpu], chord: str | None) -> Standing:
        log.info("Job %s, %s trial %d: attempt %d starts", lease.job, lease.stage, lease.trial, lease.attempt)
        keeper = LeaseKeeper(self._ledger, lease, self._lease_seconds)
        keeper.start()
        try:
            outcome = self._attempt(lease, gpus, keeper)
        except Interruption as interruption:
            outcome = interruption.outcome
        except UnreachableError:
            raise
        except Exception as error:  # the worker's trouble, such as a full disk, which the user must hear of
            unforeseen = not isinstance(error, OSError | NasqError)
            log.error("Trial %d cannot run: %s", lease.trial, error, exc_info=unforeseen)
            outcome = failed(f"worker {self._member.name} could not run it: {error}")
        finally:
            keeper.stop()
        progress = keeper.unsent(tail_bytes=1_000 if outcome.state == "succeeded" else 16_000)
        standing, outbox = self._insist(self._ledger.worker.finish, lease, chord, progress, outcome)
        self._dispatcher.send(outbox)
        log.info("Job %s, %s trial %d: %s", lease.job, lease.stage, lease.trial, standing.state)
        return standing

    def _attempt(self, lease: Lease, gpus: list[Gpu], keeper: LeaseKeeper) -> Outcome:
        def interruption() -> Interruption | None:
            if keeper.verdict == "lost":
                return Interruption(_HANDED_BACK, at_once=True)
            return Interruption(_HANDED_BACK) if keeper.verdict == "cancelled" or self._is_leaving() else None

        spec = self._insist(self._spec, lease.job, lease.revision)
        job = spec.stages()[lease.stage]
        python = self._pythons[job.tool]
        launch = launchers()[job.tool].launch(Request(job, lease.params, spec.metric.name, python))
        code = self._workspace.code(lease.code, lambda: self._insist(self._ledger.read.code, lease.code))
        files = self._artifacts.prepare(lease.job, lease.trial, lease.attempt)
        metrics_file = self._workspace.empty_metrics_file()
        env = base_environment(os.environ, launch.defaults, job, python, self._workspace.runtime)
        env |= trial_variables(lease, job, gpus, files, metrics_file)
        metrics = Metrics(lease.metrics, job.metric_patterns, spec.metric.name)
        with closing(Capture(metrics, files, metrics_file)) as capture:
            keeper.capture = capture
            ended = supervise(
                launch.command,
                code,
                env,
                capture,
                timeout=job.timeout,
                lease_seconds=self._lease_seconds,
                interruption=interruption,
            )
            if self._is_leaving():  # a supervisor may have signalled the trial itself, and cut it short
                return _HANDED_BACK
            return judge(
                ended,
                metrics,
                capture.log.tail(4000),
                maximize=spec.metric.goal == "maximize",
                program=launch.command[0],
                worker=self._member.name,
            )

    def _insist(self, call: Callable[..., _T], *arguments: object) -> _T:
        """Repeat a call through an outage of Redis, unless the worker is leaving."""
        while True:
            try:
                return call(*arguments)
            except UnreachableError:
                if self._is_leaving():
                    raise
                time.sleep(min(self._lease_seconds / 8, 1))
