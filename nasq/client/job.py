"""The handle of one job."""

import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from nasq.analysis.correlation import spearman
from nasq.client.connection import POLL_SECONDS, Connection, pack_code
from nasq.client.download import download
from nasq.client.logs import read_log
from nasq.display.export import as_dataframe
from nasq.display.notebook import as_html
from nasq.display.progress import ROWS, progress_display
from nasq.errors import InputError, NasqError, nearest
from nasq.ledger.members import NO_COORDINATOR
from nasq.ledger.records import Agreement, JobState, JobSummary, RoundRecord, TrialRecord, TrialState
from nasq.scheduling.explain import unserved, waits_for
from nasq.spec.job import NasJobSpec, Stage
from nasq.spec.update import updated
from nasq.spec.values import Params

if TYPE_CHECKING:
    import pandas


class Job:
    """Get one from a client. Every call reads the job as it is now."""

    def __init__(self, connection: Connection, id: str) -> None:
        self.id = id
        self._connection = connection
        self._known_spec: tuple[int, NasJobSpec] | None = None

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def _repr_html_(self) -> str | None:
        """None, for the plain form, once the client is closed or the job is gone."""
        try:
            read = self._connection.ledger.read
            leaders = [*read.leaders(self.id, "train", 3), *read.leaders(self.id, "search", 10)]
            return as_html(self.summary(), self.spec.metric.name, leaders)
        except NasqError:
            return None

    @property
    def spec(self) -> NasJobSpec:
        return self._connection.ledger.read.spec(self.id)

    @property
    def name(self) -> str:
        return self._connection.ledger.read.summary(self.id).name

    @property
    def state(self) -> JobState:
        return self._connection.ledger.read.summary(self.id).state

    @property
    def reason(self) -> str | None:
        return self.summary().reason

    def summary(self) -> JobSummary:
        """The state, the counts and the best trial. For a running job, `reason` says what holds it up."""
        read = self._connection.ledger.read
        summary = read.summary(self.id)
        if not summary.active:
            return summary
        fleet = read.fleet()
        needs = unserved(self._spec_of(summary), fleet.workers(summary.fleet))
        stuck = [
            f"the {s} stage {needs[s]}" for s in summary.counts if s in needs and summary.counts[s]["queued"]
        ]
        reasons = [
            summary.reason,
            summary.trouble,
            *stuck,
            None if fleet.has_coordinator(summary.fleet) else NO_COORDINATOR,
        ]
        return summary.model_copy(update={"reason": "; ".join(filter(None, reasons)) or None})

    def best(self) -> TrialRecord | None:
        """The best succeeded train trial, or else the best succeeded search trial."""
        return self._connection.ledger.read.summary(self.id).best

    def trials(
        self,
        stage: Stage | None = None,
        state: TrialState | None = None,
        *,
        after: int = 0,
        limit: int | None = None,
    ) -> list[TrialRecord]:
        """The trials of both stages, by id: at most `limit` of those whose id is above `after`."""
        for option, number in (("after", after), ("limit", limit)):
            if not (type(number) is int and 0 <= number < 10**12) and (option, number) != ("limit", None):
                raise InputError(f"{option}: expected a whole number from 0, not {number!r}")
        for name, given, known in (("stage", stage, Stage), ("state", state, TrialState)):
            if given not in (None, *get_args(known)):
                raise InputError(f"unknown {name} {given!r}; {nearest(given, get_args(known))}")
        page = {"page": limit} if limit and not stage else {}
        trials = self._connection.ledger.read.trials(self.id, state, after, **page)
        return self._explained(list(islice((t for t in trials if stage in (None, t.stage)), limit)))

    def trial(self, id: int) -> TrialRecord:
        found = (
            self._connection.ledger.read.trial(self.id, id) if type(id) is int and 0 < id < 10**12 else None
        )
        if found is None:
            raise InputError(f"job {self.id} has no trial {id!r}")
        return self._explained([found])[0]

    def to_dataframe(self) -> "pandas.DataFrame":
        """A row for each trial, with the columns of `nasq show --csv`. It needs pandas."""
        return as_dataframe(self.trials())

    def rounds(self) -> list[RoundRecord]:
        return self._connection.ledger.read.rounds(self.id)

    def agreement(self) -> Agreement:
        """The rank correlation between search and train values, among the leaders that were trained."""
        pairs = self._connection.ledger.read.both_values(self.id)
        return Agreement(spearman=spearman(pairs), pairs=len(pairs))

    def steps(self, trial: int) -> dict[int, dict[str, float]]:
        """A trial's metrics by step."""
        return self._connection.ledger.read.steps(self.id, self.trial(trial).id)

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> JobSummary:
        """Return once the job has ended, however it did, and none of its trials still runs.

        Raises TimeoutError after `timeout` seconds. Neither that nor Ctrl-C cancels the job.
        """
        deadline = None if timeout is None else time.monotonic() + timeout

        def look() -> JobSummary:
            summary = self.summary()
            if progress:
                show(summary, self.trials(state="running", limit=ROWS))
            return summary

        with progress_display() as show:
            while (summary := self._connection.poll(look, deadline)).active:
                if deadline is not None and time.monotonic() >= deadline:
                    why = f": {summary.reason}" if summary.reason else ""
                    raise TimeoutError(f"job {self.id} is still at work after {timeout:g} s{why}")
                time.sleep(POLL_SECONDS)
        return summary

    def logs(self, trial: int, attempt: int | None = None, rank: int = 0) -> str:
        """What a trial has printed so far, by default in its latest attempt."""
        return "".join(read_log(self._connection, self.id, self.trial(trial), attempt, rank, follow=False))

    def follow_logs(self, trial: int, attempt: int | None = None, rank: int = 0) -> Iterator[str]:
        """The log in pieces as it is written, until the trial or the given attempt ends."""
        return read_log(self._connection, self.id, self.trial(trial), attempt, rank, follow=True)

    def download(self, folder: str | Path, trial: int | None = None) -> Path:
        """Copy the output folder of the best trial, or of `trial`, into `folder`."""
        record = self.best() if trial is None else self.trial(trial)
        if record is None:
            raise NasqError(f"job {self.id} has no succeeded trial to download")
        download(self._connection, self.id, record, target := Path(folder).expanduser())
        return target

    def enqueue(self, params: Params) -> TrialRecord:
        """Try an architecture before sampled ones, within the budget. A duplicate gives its trial."""
        params = self.spec.space.architecture(params, "params")
        trial, outbox = self._connection.ledger.producer.enqueue(self.id, params)
        self._connection.send(outbox)
        return self.trial(trial)

    def promote(self, trial: int) -> TrialRecord:
        """Train a succeeded search trial outside the rounds. One already promoted gives its train trial."""
        connection = self._connection
        source = self.trial(trial)
        if not connection.ledger.read.summary(self.id).active:
            connection.admit(self.spec)
        trained, outbox = connection.ledger.producer.promote(self.id, source.id, connection.fleet)
        connection.send(outbox)
        return self.trial(trained)

    def cancel(self) -> None:
        """Stop the job and its trials. `resume` carries on from there."""
        self._connection.send(self._connection.ledger.producer.cancel(self.id, "cancelled on request"))

    def resume(
        self,
        max_trial_count: int | None = None,
        update: NasJobSpec | dict[str, Any] | str | Path | None = None,
        retry_failed: bool = False,
    ) -> None:
        """Carry on a job that has ended.

        `max_trial_count` is the new total. `update` replaces the code, the `job` blocks and the
        limits. `retry_failed` runs the failed trials again as new ones, on top of the budget.
        """
        connection, current = self._connection, self.spec
        spec = current if update is None else updated(current, NasJobSpec.checked(update))
        if max_trial_count is not None:
            spec = spec.with_budget(max_trial_count)
        connection.admit(spec)
        code = None if update is None else pack_code(spec, connection.settings)
        changed = None if spec is current else spec
        connection.send(
            connection.ledger.producer.resume(self.id, connection.fleet, changed, code, retry_failed)
        )

    def delete(self) -> None:
        """Remove a job that has ended, with its trials and their files."""
        producer = self._connection.ledger.producer
        in_s3, uses_s3 = (
            self._connection.ledger.read.summary(self.id).in_s3,
            self._connection.settings.uses_s3,
        )
        if in_s3 and not uses_s3:
            raise InputError(f"job {self.id} has its files in S3; set NASQ_ARTIFACTS to its workers' bucket")
        while not producer.delete(self.id, dry=True):
            time.sleep(POLL_SECONDS)  # until its last attempts stop, or their leases expire
        try:
            if in_s3 == uses_s3:  # the bucket may not exist until a worker has started
                self._connection.artifacts.delete(self.id)  # first, since files without a job cannot be found
        except NasqError:
            raise
        except OSError as error:
            raise NasqError(f"job {self.id} stays, since {error.filename} does: {error.strerror}") from None
        while not producer.delete(self.id):
            time.sleep(POLL_SECONDS)

    def _spec_of(self, summary: JobSummary) -> NasJobSpec:
        if self._known_spec is None or self._known_spec[0] != summary.revision:
            self._known_spec = (summary.revision, self.spec)
        return self._known_spec[1]

    def _explained(self, trials: list[TrialRecord]) -> list[TrialRecord]:
        if all(trial.state != "queued" for trial in trials):
            return trials
        read = self._connection.ledger.read
        summary = read.summary(self.id)
        spec = self._spec_of(summary)
        needs = unserved(spec, read.fleet().workers(summary.fleet))
        return [
            t.model_copy(update={"reason": needs.get(t.stage) or waits_for(t, spec)})
            if t.state == "queued"
            else t
            for t in trials
        ]
