"""What a slot does with a trial's message: claim, run, finish."""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import lru_cache, partial

from nasq._util.background import BackgroundExecutor
from nasq.errors import UnreachableError
from nasq.ledger.connection import NoSuchJob
from nasq.ledger.members import Gpu
from nasq.ledger.messages import Gathering, Lease, NoRoom, Outcome, TrialStatus
from nasq.queue.dispatcher import Dispatcher
from nasq.scheduling.pending import gpus_in_turn
from nasq.spec.job import NasJobSpec
from nasq.worker.artifact_gc import ArtifactCollector
from nasq.worker.attempt.artifact_sync import LocalSync, S3Sync
from nasq.worker.attempt.attempt import run_attempt
from nasq.worker.attempt.custody import with_files
from nasq.worker.attempt.lease import Holding, tail_kept
from nasq.worker.attempt.outcome import HANDED_BACK, of_rank
from nasq.worker.attempt.progress import commentary
from nasq.worker.context import WorkerContext
from nasq.worker.gang.setup import POLL_SECONDS

log = logging.getLogger(__name__)

_STILL_QUEUED = TrialStatus(state="queued")


class Slot:
    def __init__(self, context: WorkerContext, dispatcher: Dispatcher) -> None:
        self._context = context
        self._retry = context.retry_while_unreachable
        self._ledger = context.ledger
        self._member = context.member
        self._send = dispatcher.send
        self._dispatcher = dispatcher
        self._discards = ArtifactCollector(context)
        self._errands, self._chores = (
            BackgroundExecutor(),
            BackgroundExecutor(),
        )  # no message waits for a slow store
        self._spec: Callable[[str, int], NasJobSpec] = lru_cache(maxsize=64)(
            lambda job, revision: context.ledger.read.spec(job)
        )

    def run(self, job: str, trial: int, rank: int, chord: str | None) -> TrialStatus:
        # Redis stayed away until the worker left, or the job is gone: the reconciler does the rest.
        with suppress(UnreachableError, NoSuchJob):
            if not self._say_if_leaving() and not self._context.disks.without_room():
                claimed = self._claim(job, trial, rank, chord)
                return claimed if isinstance(claimed, TrialStatus) else self._hold(claimed, chord)
            self._send(self._ledger.worker.pass_on(job, trial))
            while self._context.disks.without_room() and not self._context.is_leaving():
                time.sleep(min(self._member.lease_seconds / 8, 1))  # so that this slot takes no other
        return _STILL_QUEUED

    def close(self) -> None:
        self._errands.finish()
        self._chores.finish()
        self._discards.confirm()

    def _claim(self, job: str, trial: int, rank: int, chord: str | None) -> Lease | TrialStatus:
        token = secrets.token_hex(8)
        gpus: list[Gpu] | None = None
        while True:
            claim = (job, trial, rank, chord, self._member, token, gpus)
            answer, outbox = self._retry(self._ledger.worker.claim, *claim)
            self._send(outbox)
            if isinstance(answer, Gathering):
                self._say_if_leaving()
                time.sleep(POLL_SECONDS)
            elif isinstance(answer, NoRoom):
                fleet = self._retry(lambda: self._ledger.read.fleet(parked=True))
                if (gpus := gpus_in_turn(job, trial, answer, fleet.latest(self._member), fleet)) is None:
                    self._send(self._retry(self._ledger.worker.park, job, trial))
                    return _STILL_QUEUED
            else:
                return answer

    def _hold(self, lease: Lease, chord: str | None) -> TrialStatus:
        name = f"Job {lease.job}, {lease.stage} trial {lease.trial}" + (
            f", rank {lease.rank}" if lease.gang else ""
        )
        log.info("%s: attempt %d starts", name, lease.attempt)
        held = Holding(self._context, lease)
        with ExitStack() as kept:
            held.start()
            kept.callback(held.stop)
            outcome = self._attempt(held, kept)
            if lease.gang:
                outcome = of_rank(outcome, lease.rank, self._member.name)
            if lease.gang and lease.rank == 0:
                outcome = self._outlast_the_others(lease, outcome)
        self._say_if_leaving()
        finish = (lease, chord, held.unsent(tail_kept(outcome)), outcome, self._member.store)
        standing, outbox, discards = self._retry(self._ledger.worker.finish, *finish)
        if outbox.is_routine:
            self._errands.add(partial(self._send, outbox))
        else:
            self._send(outbox)
        log.info("%s: %s", name, "ended" if lease.rank else standing.state)
        if discards:
            self._chores.add(partial(self._discards.remove, discards))
        return standing

    def _attempt(self, held: Holding, kept: ExitStack) -> Outcome:
        lease = held.lease

        def run(files: LocalSync | S3Sync) -> Outcome:
            spec = self._retry(self._spec, lease.job, lease.revision)
            if lease.rank == 0:
                kept.enter_context(commentary(self._dispatcher, held, spec))
            return run_attempt(held, spec, files, kept)

        return with_files(held, run)

    def _outlast_the_others(self, lease: Lease, outcome: Outcome) -> Outcome:
        """Rank 0's worker keeps the rendezvous for them, and then answers the chord's header."""
        while self._retry(self._ledger.worker.report, lease, outcome):
            if self._context.is_leaving():
                return HANDED_BACK
            time.sleep(POLL_SECONDS)
        return outcome

    def _say_if_leaving(self) -> bool:
        """Said before a slot is given back, or a gang would be placed on it."""
        if leaving := self._context.is_leaving():
            self._send(self._ledger.worker.leave(self._member))
        return leaving
