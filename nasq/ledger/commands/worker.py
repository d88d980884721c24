"""The commands that a worker sends to the ledger: `lua/commands/worker.lua`."""

from contextlib import suppress
from typing import NamedTuple

from pydantic import TypeAdapter

from nasq.artifacts.layout import manifest_serial
from nasq.errors import UnreachableError
from nasq.ledger.commands import encoding
from nasq.ledger.commands.decoding import trial_record
from nasq.ledger.connection import Commands, LedgerConnection, NoSuchJob, Reply
from nasq.model.lease import Gathering, Lease, LeaseStatus, Retention, TrialStatus
from nasq.model.members import Member
from nasq.model.outbox import Outbox
from nasq.model.progress import Outcome, Progress, Silence
from nasq.model.records import TrialRecord
from nasq.model.rounds import Review
from nasq.policies.pruning import RungPeers, RungScore
from nasq.policies.retention import evicted, is_outranked

ClaimAnswer = Lease | Review | Gathering | TrialStatus
Discards = list[tuple[str, int]]
"""The jobs and trials whose files a worker must delete from its artifact store. Trial 0 means all."""

_DELETED = TrialStatus(state="deleted")
_ANSWERS: dict[str, type[ClaimAnswer]] = {
    "gathering": Gathering,
    "lease": Lease,
    "review": Review,
    "status": TrialStatus,
}
_RUNG_PEERS = TypeAdapter(RungPeers, config={"defer_build": True})


class Renewal(NamedTuple):
    status: LeaseStatus
    has_log: bool
    """False if the ledger lacks the part of the log that the progress goes on from."""
    judged_step: float | None = None
    """The step at which the stopping policy has last judged the trial."""
    shortest_length: float | None = None
    """The earliest step at which a trial that this policy judges has succeeded."""
    outbox: Outbox = Outbox()


class WorkerOps(Commands):
    """The commands with which a worker starts an attempt of a trial, renews its lease, and finishes it."""

    def claim(
        self, job: str, trial: int, rank: int, worker: Member, token: str, reviewed: bool = True
    ) -> tuple[ClaimAnswer, Outbox]:
        """Start an attempt of the trial whose message a worker has read, or else park the trial.

        The answer is a `Lease` if it has started, `Gathering` while a gang waits for its other ranks, and
        otherwise its status. Unless `reviewed`, a train trial whose architecture may no longer be among the
        best gets a `Review`, which asks the caller to check that.
        """
        try:
            reply = self._run(
                "worker.claim",
                job=job,
                trial=trial,
                rank=rank,
                token=token,
                worker=encoding.worker_facts(worker),
                reviewed=reviewed,
                lease_ms=encoding.milliseconds(worker.lease_seconds),
            )
        except NoSuchJob:
            return _DELETED, Outbox()
        [(kind, fields)] = reply.items()
        return _ANSWERS[kind].model_validate(fields), reply.outbox

    def pass_on(self, job: str, trial: int, worker: Member) -> Outbox:
        """Put a trial's Celery message back in a queue, since the worker that read it takes no trials now."""
        return self._run("worker.pass_on", job=job, trial=trial, worker=worker.id).outbox

    def renew(self, lease: Lease, progress: Progress, seconds: float) -> Renewal:
        """Extend a lease to `seconds` from now, and store the attempt's progress."""
        reply = self._run(
            "lease.renew",
            progress.log_tail,
            **_holder(lease),
            lease_ms=encoding.milliseconds(seconds),
            progress=encoding.progress(progress),
        )
        judged_step, shortest_length = _step(reply.get("judged_step")), _step(reply.get("shortest_length"))
        return Renewal(reply["status"], "lacks_log" not in reply, judged_step, shortest_length, reply.outbox)

    def extend(self, lease: Lease, progress: Progress, seconds: float, judged_step: float | None) -> bool:
        """Extend a lease in Redis's memory alone, which is cheap. False means that `renew` must be called.

        Of `progress`, only the time of the last output and what follows `log_base` are stored. `judged_step`
        is that of the last renewal, so that a new decision is noticed.
        """
        wrote_ago: int | str | None = encoding.ago(progress.wrote_at)
        if wrote_ago is None:
            wrote_ago = ""
        output = (wrote_ago, progress.log_base or "", progress.log_tail)
        holder = (lease.job, lease.trial, lease.token, encoding.exact(judged_step) or "")
        return self._connection.extend_lease(*holder, encoding.milliseconds(seconds), *output)

    def rung_peers(self, lease: Lease, reached: RungScore) -> RungPeers:
        """Compare this trial with those that reached the same rung earlier."""
        try:
            found = self._run(
                "queries.rung_peers",
                job=lease.job,
                trial=lease.trial,
                rung=str(reached.rung),
                score=encoding.exact(reached.score),
                grows=False,
            )
        except NoSuchJob:
            return RungPeers(total=0, better=0)
        return _RUNG_PEERS.validate_python(found | {"unconfirmed": found["unconfirmed"] or []})

    def silence(self, lease: Lease) -> Silence:
        """Return how long all ranks of this trial have been silent, and how long other trials were."""
        try:
            return Silence.model_validate(
                self._run("queries.silence", job=lease.job, trial=lease.trial, grows=False)
            )
        except NoSuchJob:
            return Silence(seconds=0)

    def pack_curves(self, lease: Lease, packed: bytes, file: str | None) -> None:
        """Replace the trial's curves with a compressed copy. If it is downsampled, `file` has them whole."""
        self._run("worker.pack_curves", packed, **_holder(lease), file=file)

    def request_measurement(self, lease: Lease, model: str | None) -> tuple[TrialRecord | None, Outbox]:
        """Return the measure trial for the model with this artifact key, and create it if needed.

        If the architecture has been measured already, return that trial. Without `model`, create none.
        """
        reply = self._run("worker.request_measurement", **_holder(lease), input=model)
        found = reply.get("measurement")
        if not found:
            return None, reply.outbox
        return trial_record(found), reply.outbox

    def share_machine(self, lease: Lease) -> Outbox:
        """Let other trials run beside one that had its machine to itself only for a timing."""
        shared = encoding.resources(lease.resources.model_copy(update={"exclusive": False}))
        try:
            return self._run("worker.share_machine", **_holder(lease), resources=shared, grows=False).outbox
        except NoSuchJob:
            return Outbox()

    def exchange(self, lease: Lease, number: int, text: str) -> tuple[LeaseStatus, list[str] | None]:
        """Share a string with the other ranks of a distributed trial, as in a non-blocking all-gather.

        Returns the lease's status and every rank's string, or None for the strings until all ranks have sent
        theirs. Every rank must number its exchanges 1, 2, 3 and so on.
        """
        reply = self._run("worker.exchange", **_holder(lease), number=number, text=text)
        texts = reply.get("texts")
        if not texts:
            return reply["status"], None
        return reply["status"], [texts[str(rank)] for rank in range(len(texts))]

    def report(self, lease: Lease, outcome: Outcome) -> int:
        """Record how one rank of a distributed trial ended, without releasing its slot and GPUs.

        Returns how many other ranks still hold theirs.
        """
        return int(self._run("worker.report", **_holder(lease), result=_result(lease, outcome))["others"])

    def save(self, lease: Lease, key: str) -> bool:
        """Record `key` as the S3 manifest that lists this rank's current files.

        Returns False if the lease is lost.
        """
        try:
            return bool(self._run("worker.save", **_holder(lease), manifest=_manifest(lease, key))["saved"])
        except NoSuchJob:
            return False

    def keeps(self, lease: Lease, outcome: Outcome) -> bool:
        """Whether the retention policy would keep the trial's files if it ended now with `outcome`.

        A False is final: the files would not be kept if the trial ended later either.
        """
        found = self._run("queries.retention", job=lease.job, trial=lease.trial, grows=False).get("retention")
        return not found or not _is_outranked(outcome, Retention.model_validate(found))

    def finish(
        self, lease: Lease, progress: Progress, outcome: Outcome, store: str
    ) -> tuple[TrialStatus, Outbox, Discards]:
        """End an attempt, or one rank of it.

        The retry policy decides whether the trial runs again, and the retention policy which files are kept.
        Returns the trial's status, the messages to publish, and the trials whose files the worker must
        delete.
        """
        manifest = None
        if progress.manifest:
            manifest = _manifest(lease, progress.manifest)
        try:
            reply = self._run(
                "worker.finish",
                progress.log_tail,
                **_holder(lease),
                progress=encoding.progress(progress),
                manifest=manifest,
                result=_result(lease, outcome),
                is_outranked=_is_outranked(outcome, lease.retention),
                store=store,
            )
        except NoSuchJob:
            return _DELETED, Outbox(), []
        discards = _discards(reply) + evict(self._connection, lease.job, reply, store)
        return TrialStatus.model_validate(reply["status"]), reply.outbox, discards

    def take_discards(self, store: str) -> Discards:
        """Return some of the files that a worker of this artifact store must delete."""
        return _discards(self._run("worker.take_discards", store=store, grows=False))

    def confirm_discards(self, store: str, discards: Discards) -> None:
        """Note that these trials' files have been deleted."""
        self._run(
            "worker.confirm_discards",
            store=store,
            trials=[f"{job}:{trial}" for job, trial in discards],
            grows=False,
        )


def evict(connection: LedgerConnection, job: str, reply: Reply, store: str | None = None) -> Discards:
    """Mark for deletion the files of the search trials that the retention policy no longer keeps.

    Nothing happens unless a command's `reply` has a `retention` entry.
    Returns the trials whose files the caller must delete from `store`.

    A Redis outage is ignored, so that the caller can still publish the messages of that command. The next
    call marks the files that this one missed.
    """
    if "retention" not in reply:
        return []
    retention = Retention.model_validate(reply["retention"])
    trials = evicted(retention.contenders, retention.keep, retention.undecided)
    if trials:
        with suppress(NoSuchJob, UnreachableError):
            return _discards(connection.run("worker.evict", job=job, trials=trials, store=store, grows=False))
    return []


def _holder(lease: Lease) -> encoding.Arguments:
    return {"job": lease.job, "trial": lease.trial, "rank": lease.rank, "token": lease.token}


def _step(text: str | None) -> float | None:
    if text is None:
        return None
    return float(text)


def _manifest(lease: Lease, key: str) -> encoding.Arguments:
    return {"attempt": lease.attempt, "rank": lease.rank, "serial": manifest_serial(key), "key": key}


def _result(lease: Lease, outcome: Outcome) -> encoding.Arguments:
    if outcome.state == "succeeded" and (outcome.score is None) == (lease.rank == 0):
        raise ValueError("rank 0 needs a score to succeed, and no other rank has one")
    return encoding.result(outcome, lease.charged, lease.max_attempts)


def _is_outranked(outcome: Outcome, retention: Retention | None) -> bool:
    scores: tuple[float, ...] = ()
    if outcome.score is not None:
        scores = (outcome.score, *outcome.other_scores)
    return retention is not None and is_outranked(scores, retention.contenders, retention.keep)


def _discards(reply: Reply) -> Discards:
    return [(job, int(trial)) for job, trial in (each.split(":") for each in reply["discards"])]
