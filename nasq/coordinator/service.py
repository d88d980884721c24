"""The coordinator's process, which creates each job's next trials. Several may serve the same workers."""

import logging
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from nasq import __version__
from nasq._util.timer import RepeatingTimer, check_interval
from nasq.coordinator.doubtful_jobs import notice_doubts
from nasq.coordinator.failed_assets import fail_jobs_without_assets
from nasq.coordinator.job_threads import JobThreads
from nasq.coordinator.notifier import Notifier
from nasq.coordinator.planner import Planner
from nasq.coordinator.proposer import Proposer
from nasq.coordinator.reconciler import Reconciler
from nasq.coordinator.stuck_jobs import StuckJobs
from nasq.errors import UnreachableError
from nasq.ledger import Ledger, Upgrade
from nasq.ledger.connection import NoSuchJob
from nasq.model.lease import TrialStatus
from nasq.model.members import Member
from nasq.model.outbox import Outbox
from nasq.notices.urls import check_urls
from nasq.queue.consumer import consume_coordination
from nasq.queue.heartbeat import Heartbeat
from nasq.queue.outbox import OutboxRunner
from nasq.scheduling.scheduler import preempt
from nasq.settings import Settings

log = logging.getLogger(__name__)


class Coordinator:
    """The service that samples architectures for search trials, and starts rounds that train the best ones.

    It keeps jobs within their budgets, preempts trials for jobs of a higher priority, and sends notices. If
    `reconcile` is true, it also repairs jobs after failures, such as dead workers and lost messages.
    """

    def __init__(self, settings: Settings, fleet: str, reconcile: bool) -> None:
        identity, lease = secrets.token_hex(6), settings.lease_seconds
        self.member = Member(
            id=identity,
            name=f"coordinator-{identity[:4]}",
            host=socket.gethostname(),
            fleet=fleet,
            nasq_version=__version__,
            lease_seconds=lease,
        )
        urls = settings.notify.split()
        check_urls(urls, "NASQ_NOTIFY")
        self._ledger = Ledger(settings.fleet_url(), Upgrade(settings.backup_folder))
        self._outboxes = OutboxRunner(self._ledger)
        self._outboxes.dispatcher.check_permissions()
        self._proposer = Proposer(self._ledger)
        self._advances = JobThreads(self._advance)
        self._notifier = Notifier(self._ledger, fleet, urls, lease)
        self._timers: list[RepeatingTimer] = [
            Heartbeat(self._ledger, self._outboxes, self.member, settings.heartbeat_file),
            RepeatingTimer(min(lease, 60), self._warn),
            RepeatingTimer(check_interval(lease, 1), Planner(self._ledger, self._outboxes, fleet).plan_all),
            RepeatingTimer(check_interval(lease, 1), self._notifier.send_due),
            RepeatingTimer(check_interval(lease, 0.5), lambda: preempt(self._ledger, fleet)),
            RepeatingTimer(
                min(lease / 4, 1), lambda: fail_jobs_without_assets(self._ledger, self._outboxes, fleet)
            ),
            RepeatingTimer(min(lease / 4, 3), lambda: notice_doubts(self._ledger, fleet)),
            RepeatingTimer(lease / 2, StuckJobs(self._ledger, fleet, lease).check),
        ]
        self._warned: list[str] = []
        if reconcile:
            reconciler = Reconciler(self._ledger, self._outboxes, fleet, lease, self._advances.is_busy)
            self._timers.append(RepeatingTimer(check_interval(lease, 1), reconciler.reconcile))

    def serve(self) -> int:
        try:
            return consume_coordination(self._outboxes.dispatcher.app, self)
        finally:
            for timer in self._timers:
                timer.stop()
            self._notifier.close()

    def on_ready(self) -> None:
        for timer in self._timers:
            timer.start()
        log.info("%s is ready on %s", self.member.name, self._ledger.address.shown)

    def on_shutdown(self) -> None:
        """Do nothing: the next coordinator finds all unfinished work in the ledger."""

    def on_trial(self, job: str, trial: int) -> TrialStatus:
        """Return the status of a trial that ended while no worker was running it, as when it was cancelled.

        Such a trial's Celery task is sent to the coordinator, so that its chord and Flower learn of the end.
        """
        with _left_to_the_reconciler():
            return self._ledger.read.trial_status(job, trial)
        return TrialStatus(state="queued")

    def advance(self, job: str) -> None:
        """Have a job's rounds, finalists and proposals updated, without waiting for its sampler."""
        self._advances.request(job)

    def _advance(self, job: str) -> None:
        with _left_to_the_reconciler():
            ledger = self._ledger.coordinator
            work = ledger.round_work(job)
            if work.undecided:  # the process that should have decided it may have died
                self._outboxes.apply(Outbox(undecided=job))
            if work.review:
                self._outboxes.apply(ledger.supersede(job, work.review))
            if work.can_fire:
                self._outboxes.apply(ledger.fire(job))
            if work.finalists:
                self._outboxes.apply(self._ledger.confirmation.decide(job, self._ledger.read.spec(job)))
            self._outboxes.apply(self._proposer.propose(job))

    def close_round(self, job: str, round: int, chord: str) -> None:
        with _left_to_the_reconciler():
            self._outboxes.apply(self._ledger.coordinator.close_round(job, round, chord, "chord"))

    def _warn(self) -> None:
        earlier, self._warned = self._warned, self._ledger.read.warnings()
        for warning in self._warned:
            if warning not in earlier:
                log.warning("Warning: %s", warning)


@contextmanager
def _left_to_the_reconciler() -> Iterator[None]:
    """Suppress the error for a deleted job, and log and suppress the error for a Redis outage.

    After an outage, the reconciler's periodic check finds the unfinished work and has it done again.
    """
    try:
        yield
    except NoSuchJob:
        pass
    except UnreachableError as error:
        log.warning("%s", error)
