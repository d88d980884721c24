"""Read the ledger: `lua/commands/queries.lua`."""

import json
from collections import Counter
from collections.abc import Iterator
from functools import partial

from pydantic import TypeAdapter

from nasq.analysis.curves import unpack
from nasq.ledger.commands.decoding import attempts_of, job_summary, round_record, trial_record
from nasq.ledger.connection import LedgerConnection, NoSuchJob
from nasq.ledger.redis_checks import risks
from nasq.model.fleet import FleetSnapshot, Holder
from nasq.model.jobs import ActiveJob, CodeVersion
from nasq.model.lease import TrialStatus
from nasq.model.records import AttemptRecord, JobSummary, RoundRecord, TrialRecord, TrialState
from nasq.policies.blame import Evidence
from nasq.policies.promotion import Completion
from nasq.spec.job import NasJobSpec, StageName, stored_spec
from nasq.spec.objective import Points

_PAGE = 500
_POINTS_IN_A_PAGE = 2000
_COMPLETIONS = TypeAdapter(list[Completion], config={"defer_build": True})


class Queries:
    """Reads jobs, trials, rounds and the fleet. A job that does not exist raises NoSuchJob."""

    def __init__(self, connection: LedgerConnection) -> None:
        self._connection = connection
        self._run = partial(connection.run, grows=False)

    def jobs(self) -> list[str]:
        """Return every job's id, oldest first."""
        return list(self._run("queries.jobs")["jobs"])

    def find(self, text: str) -> tuple[list[str], list[str]]:
        """Return the ids of the jobs named `text`, and the ids that start with it, oldest first.

        If `text` is a whole id, that job is the only one returned.
        """
        found = self._run("queries.find", text=text)
        return list(found["named"]), list(found["prefixed"])

    def active(self, fleet: str | None = None) -> list[ActiveJob]:
        """Return the jobs that have anything left to do, in one fleet or in all."""
        jobs = map(ActiveJob.model_validate, self._run("queries.active")["jobs"])
        return [job for job in jobs if fleet in (None, job.fleet)]

    def summary(self, job: str) -> JobSummary:
        return job_summary(self._run("queries.summary", job=job))

    def spec(self, job: str) -> NasJobSpec:
        return stored_spec(json.loads(self._run("queries.spec", job=job)["spec"]), job)

    def secrets(self, job: str) -> dict[str, str]:
        return dict(json.loads(self._run("queries.secrets", job=job)["secrets"]))

    def trial(self, job: str, trial: int) -> TrialRecord | None:
        return next(self.trials(job, after=trial - 1, page=1), None)

    def trials(
        self, job: str, state: TrialState | None = None, after: int = 0, page: int = _PAGE
    ) -> Iterator[TrialRecord]:
        """Yield the trials whose ids are above `after`, in order. Each page is read when it is reached."""
        size = min(page, _PAGE)
        while True:
            found = self._run("queries.trials", job=job, state=state, after=after, most=size)["trials"]
            yield from map(trial_record, found)
            if not found or len(found) < size:
                return
            after = found[-1]["id"]

    def trials_by_id(self, job: str, ids: list[int]) -> Iterator[TrialRecord]:
        for first in range(0, len(ids), _PAGE):
            found = self._run("queries.trials_by_id", job=job, ids=ids[first : first + _PAGE])["trials"]
            yield from map(trial_record, found)

    def leaders(self, job: str, stage: StageName, most: int) -> list[TrialRecord]:
        """Return a stage's best succeeded trials by the job's metric alone, the best first.

        Train trials of a newer version come before those of an older one.
        """
        found = self._run("queries.leaders", job=job, stage=stage, most=most)["trials"]
        return list(map(trial_record, found))

    def candidates(self, job: str, most: int, *, for_training: bool = False) -> list[Completion]:
        """Return some search trials, among which are the Pareto front and the best `most`.

        With several objectives, `most` may not exceed the size of the job's rounds. `for_training` leaves
        out the architectures that have given their places to runners-up.
        """
        reply = self._run("queries.candidates", job=job, most=most, for_training=for_training)
        return _COMPLETIONS.validate_python(reply["candidates"] or [])

    def trial_status(self, job: str, trial: int) -> TrialStatus:
        """Return a trial's status, for its Celery task. If the job is gone, the state is `deleted`."""
        try:
            reply = self._run("queries.trial_status", job=job, trial=trial)
        except NoSuchJob:
            return TrialStatus(state="deleted")
        return TrialStatus.model_validate(reply["status"])

    def attempts(self, job: str, trial: int) -> list[AttemptRecord]:
        """Return a record of each attempt of a trial, including one that is under way."""
        found = self._run("queries.attempts", job=job, trial=trial)
        return attempts_of(found["trial"], found["attempts"])

    def rounds(self, job: str, after: int = 0) -> list[RoundRecord]:
        """Return the job's rounds whose numbers are above `after`. `after=-n` gives the last n."""
        rounds: list[RoundRecord] = []
        while True:
            found = self._run("queries.rounds", job=job, after=after, most=_PAGE)["rounds"]
            rounds += map(round_record, found)
            if len(found) < _PAGE:
                return rounds
            after = rounds[-1].number

    def both_values(self, job: str) -> list[tuple[float, float]]:
        """Return the search value and the train value of each architecture that has both."""
        values = self._run("queries.parent_and_child_values", job=job)["values"]
        return [(float(search), float(train)) for search, train in values]

    def curves(self, job: str, trial: int) -> tuple[Points, list[str]]:
        """Return the points of a trial's curves that Redis has, and the keys of the files that have the rest.

        The files are in the artifact store, oldest first. There are none unless the curves are long.
        """
        points, cursor = {}, "0"
        while True:
            reply = self._run("queries.curves", job=job, trial=trial, cursor=cursor, most=_POINTS_IN_A_PAGE)
            cursor, flat = reply["cursor"], list(reply["steps"])
            for field, value in zip(flat[::2], flat[1::2], strict=True):
                step, _, name = field.partition(" ")
                points[json.loads(step), name] = float(value)
            if cursor == "0":
                return unpack(reply.data) | points, reply["files"].split()

    def failure_evidence(self, job: str, trial: int) -> Evidence:
        """Return where a trial has failed before, and how its stage has gone on each worker."""
        found = self._run("queries.failure_evidence", job=job, trial=trial)
        return TypeAdapter(Evidence).validate_python(found | {"failed_on": json.loads(found["failed_on"])})

    def log_tail(self, job: str, trial: int, attempt: int, rank: int) -> tuple[bytes, int]:
        """Return the last bytes of a log, and the length of the whole log."""
        reply = self._run("queries.log_tail", job=job, trial=trial, attempt=int(attempt), rank=int(rank))
        return reply.data, reply["log_end"]

    def code(self, digest: str) -> bytes:
        """Return the archive of a job's code that has this digest."""
        return self._run("queries.code", digest=digest, slow=True).data

    def code_version(self, job: str, updates: int | None = None) -> CodeVersion:
        """Return what a job ran after its code had been replaced `updates` times, or by default runs now."""
        return CodeVersion.model_validate(self._run("queries.code_version", job=job, updates=updates))

    def fleet(self, *, with_pending: bool = False) -> FleetSnapshot:
        """Return the workers and coordinators, and the slots and GPUs that trials hold.

        `with_pending` also reads the head of the pending queue, which takes longer.
        """
        known = self._connection.rosters.roster
        reply = self._run("queries.fleet", roster=known.version, with_pending=with_pending)
        return self._connection.rosters.snapshot(known, reply)

    def holders(self) -> list[Holder]:
        """Return the trials of all jobs that hold slots and GPUs."""
        return list(map(Holder.model_validate, self._run("queries.holders")["holders"]))

    def depths(self, fleet: str | None) -> Counter[str]:
        """Count the trials that wait for a slot, by Celery queue. If `fleet` is None, count in all fleets."""
        depths: Counter[str] = Counter()
        for each in self._run("queries.depths")["depths"]:
            if fleet in (None, each["fleet"]):
                depths[each["queue"]] += each["count"]
        return depths

    def server_run(self) -> str:
        """Return an id that changes when Redis restarts or a backup is restored."""
        with self._connection.plain() as redis:
            restored = redis.get("nasq-restored")
        return f"{self._connection.info()['run_id']} {restored}"

    def warnings(self) -> list[str]:
        """Return a warning for each way in which this Redis could lose data, such as by evicting keys."""
        return risks(self._connection.info(), self._connection.address.shown)
