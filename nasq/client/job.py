"""`Job`, the handle through which users follow and manage one job."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from nasq.analysis.correlation import spearman
from nasq.analysis.curves import by_step, read_files
from nasq.client.choice import Limits, as_constraints, best_within, read_front
from nasq.client.connection import POLL_SECONDS, Connection
from nasq.client.download import download, download_code
from nasq.client.logs import read_log
from nasq.client.reasons import summary_with_reasons, with_waiting_reasons
from nasq.display.export import as_dataframe, as_html
from nasq.errors import InputError, NasqError, did_you_mean
from nasq.model.records import Agreement, Finalist, JobState, JobSummary, RoundRecord, TrialRecord, TrialState
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.values import Params

if TYPE_CHECKING:
    import pandas

    from nasq.client.changes import JobChanges


class Job:
    """A handle to one job, from `Client.submit`, `Client.job` or `Client.jobs`.

    Every method and property reads the job's current state from Redis, so a handle works only while
    its client is open. Each raises `InputError` once the job has been deleted. If the handle came
    from the name of someone else's job, so does each method that would change the job.

    Attributes:
        id: The job's id, a string of hexadecimal digits.
    """

    def __init__(self, connection: Connection, id: str, why_read_only: str | None = None) -> None:
        self.id = id
        self._why_read_only = why_read_only
        self._connection = connection

    def __repr__(self) -> str:
        return f"Job({self.id!r})"

    def _repr_html_(self) -> str | None:
        """Render the job for a notebook. If it cannot be read, return None so that `repr` is shown."""
        try:
            read = self._connection.ledger.read
            leaders = [*read.leaders(self.id, "train", 3), *read.leaders(self.id, "search", 10)]
            return as_html(self.summary(), self.spec.metric.name, leaders, self.finalists())
        except NasqError:
            return None

    @property
    def spec(self) -> NasJobSpec:
        """A copy of the job's spec, with any changes that `update` or `resume` has made."""
        return self._connection.ledger.read.spec(self.id)

    @property
    def name(self) -> str:
        """The name that the spec gives the job."""
        return self._connection.ledger.read.summary(self.id).name

    @property
    def state(self) -> JobState:
        """The job's state: `running`, `paused`, `succeeded`, `failed` or `cancelled`."""
        return self._connection.ledger.read.summary(self.id).state

    @property
    def reason(self) -> str | None:
        """Why the job failed, was cancelled, cannot make progress or has a doubtful result, or None."""
        return self.summary().reason

    def summary(self) -> JobSummary:
        """Read the job's state, its counts of trials and its best trial.

        Returns:
            A snapshot of the job. While the job is active, `reason` says what holds it up, such as a
            missing coordinator or a stage that no worker can run.
        """
        return summary_with_reasons(self._connection, self.id)

    def best(self, *, max: Limits = None, min: Limits = None) -> TrialRecord | None:
        """Read the job's best trial so far, by its metric.

        Args:
            max: Upper limits that the trial must meet, by metric, as in `{"latency_ms": 5}`.
            min: Lower limits, likewise. A value at a limit meets it.

        Returns:
            The best trial of the best finalist, or else the best succeeded train trial, or the best
            succeeded search trial if none was trained, or else None. Train trials of a newer version go
            before those of an older one.

        Raises:
            InputError: A limit is not a number, or is for a metric that those trials have not reported.
            NasqError: None of those trials meets the limits. The message names the nearest.
        """
        read = self._connection.ledger.read
        limits, summary = as_constraints(min, max), read.summary(self.id)
        if limits:
            succeeded = read.trials(self.id, "succeeded")
            return best_within(self.id, self.spec, succeeded, limits, summary.finalists)
        return summary.best

    def finalists(self) -> list[Finalist]:
        """List the architectures among which the winner is chosen. `summary().verdict` compares them.

        Returns:
            The finalists, the best mean first. There are none until the job's last round has closed.
        """
        ledger = self._connection.ledger
        return ledger.confirmation.finalists(ledger.read.summary(self.id), self.spec)

    def front(self, stage: StageName | None = None) -> list[TrialRecord]:
        """List the Pareto front: the succeeded trials that no other dominates.

        One trial dominates another if it is at least as good in every objective, and better in one.

        Args:
            stage: `search` or `train`. The default is `train`, or `search` if no train trial has succeeded.

        Returns:
            The trials, the best by the job's metric first. With one objective, only the best trial.
            Finalists are compared by their means, and each is listed by its best trial.

        Raises:
            InputError: `stage` is neither of those.
        """
        if stage not in (None, "search", "train"):
            raise InputError(f"stage: expected search or train, not {stage!r:.80}")
        read = partial(read_front, self._connection.ledger, self.id, self.spec)
        if stage:
            return read(stage)
        return read("train") or read("search")

    def trials(
        self,
        stage: StageName | None = None,
        state: TrialState | None = None,
        *,
        after: int = 0,
        limit: int | None = None,
    ) -> list[TrialRecord]:
        """List the job's trials.

        Args:
            stage: Only trials of this stage, `measure`, `search` or `train`. The default is all.
            state: Only trials in this state, such as `failed`. The default is any state.
            after: Only trials with a higher id. For the next page, pass the last id of the previous one.
            limit: The maximum number of trials to return. The default is no limit.

        Returns:
            The trials in the order of their ids. A queued trial's `reason` says what it waits for.

        Raises:
            InputError: `stage` or `state` is unknown, or `after` or `limit` is not an integer from 0.
        """
        for option, number in (("after", after), ("limit", limit)):
            if option == "limit" and number is None:
                continue
            if type(number) is not int or not 0 <= number < 10**12:
                raise InputError(f"{option}: expected a whole number from 0, not {number!r}")
        if str(state) == "suspended":
            raise InputError("unknown state 'suspended'; a suspended trial has the state 'queued'")
        for name, given, known in (("stage", stage, StageName), ("state", state, TrialState)):
            if given not in (None, *get_args(known)):
                raise InputError(f"unknown {name} {given!r}; {did_you_mean(given, get_args(known))}")
        page = {}
        if limit and not stage:
            page = {"page": limit}
        trials = self._connection.ledger.read.trials(self.id, state, after, **page)
        wanted = islice((trial for trial in trials if stage in (None, trial.stage)), limit)
        return with_waiting_reasons(self._connection, self.id, list(wanted))

    def trial(self, id: int) -> TrialRecord:
        """Read one trial.

        Args:
            id: The trial's id, which is unique across all stages of the job.

        Returns:
            A snapshot of the trial. If it is queued, `reason` says what it waits for.

        Raises:
            InputError: The job has no such trial.
        """
        found = None
        if type(id) is int and 0 < id < 10**12:
            found = self._connection.ledger.read.trial(self.id, id)
        if found is None:
            raise InputError(f"job {self.id} has no trial {id!r}")
        return with_waiting_reasons(self._connection, self.id, [found])[0]

    def to_dataframe(self) -> "pandas.DataFrame":
        """Export the trials to pandas.

        Returns:
            A data frame with a row for each trial, and the columns of `nasq show --csv`.

        Raises:
            NasqError: pandas is not installed.
        """
        return as_dataframe(self.trials(), ids_on_front(self))

    def rounds(self) -> list[RoundRecord]:
        """List the job's rounds.

        A round promotes the best architectures so far to the train stage. One opens each time that
        `train.frequency` more search trials have ended.

        Returns:
            Every round that has opened, oldest first.
        """
        return self._connection.ledger.read.rounds(self.id)

    def agreement(self) -> Agreement:
        """Measure how well the search stage's ranking of architectures matches the train stage's.

        A trial's value is its result for the job's metric.

        Returns:
            Spearman's rank correlation between search and train values, as `spearman`, and the number of
            architectures that have both values, as `pairs`. `spearman` is None with fewer than 3 pairs,
            or if all the values of one stage are equal.
        """
        pairs = self._connection.ledger.read.both_values(self.id)
        return Agreement(spearman=spearman(pairs), pairs=len(pairs))

    def steps(self, trial: int) -> dict[float, dict[str, float]]:
        """Read a trial's metrics at each step that it has reported.

        Args:
            trial: The trial's id.

        Returns:
            A dict from step, in ascending order, to the metrics of that step by name. Long curves are in
            the artifact store. If this client cannot read them there, it warns and returns fewer steps.

        Raises:
            InputError: The job has no such trial.
        """
        in_redis, files = self._connection.ledger.read.curves(self.id, self.trial(trial).id)
        return by_step(read_files(files, lambda key: self._connection.artifacts.read(key), trial) | in_redis)

    def wait(self, timeout: float | None = None, *, progress: bool = False) -> JobSummary:
        """Block until the job has ended and none of its trials still runs.

        A job that fails or is cancelled does not raise: check the result's `state`. Neither a timeout
        nor Ctrl-C cancels the job.

        Args:
            timeout: The most seconds to wait. The default is no limit.
            progress: Whether to show the job's progress on stderr, or in the notebook.

        Returns:
            The job's final summary.

        Raises:
            TimeoutError: The job is still active after `timeout` seconds.
            UnreachableError: Redis has not answered for 5 minutes, or does not answer at the timeout.
        """
        began = time.monotonic()
        deadline = None
        if timeout is not None:
            deadline = began + timeout

        def read_and_show() -> JobSummary:
            summary = self.summary()
            if progress:
                show(summary)
            return summary

        with ExitStack() as stack:
            if progress:
                from nasq.display.progress import progress_display  # only this needs rich

                show = stack.enter_context(progress_display(self.trials))
            while True:
                summary = self._connection.poll(read_and_show, deadline)
                if not summary.active:
                    return summary
                now = time.monotonic()
                if deadline is not None and now >= deadline:
                    why = ""
                    if summary.reason:
                        why = f": {summary.reason}"
                    raise TimeoutError(f"job {self.id} has not finished after {timeout:g} s{why}")
                time.sleep(min(0.01 + (now - began) / 20, POLL_SECONDS))  # a short job is noticed sooner

    def logs(self, trial: int, attempt: int | None = None, rank: int = 0) -> str:
        """Read what a trial has printed so far.

        Args:
            trial: The trial's id.
            attempt: The attempt to read, counted from 1. The default is the latest.
            rank: The rank to read, for a trial with several replicas.

        Returns:
            The trial's stdout and stderr, as one text.

        Raises:
            InputError: There is no such trial, attempt or rank.
        """
        return "".join(read_log(self._connection, self.id, self.trial(trial), attempt, rank, follow=False))

    def follow_logs(self, trial: int, attempt: int | None = None, rank: int = 0) -> Iterator[str]:
        """Stream a trial's output as it is written, like `tail -f` from the start of the log.

        Args:
            trial: The trial's id.
            attempt: The one attempt to follow, counted from 1. The default is the latest attempt and
                any that come after it.
            rank: The rank to follow, for a trial with several replicas.

        Returns:
            An iterator over pieces of text, which need not be whole lines. It ends when the trial or the
            given attempt ends, and survives up to 5 minutes of a Redis outage.

        Raises:
            InputError: There is no such trial, or, once iteration starts, no such attempt or rank.
        """
        return read_log(self._connection, self.id, self.trial(trial), attempt, rank, follow=True)

    def download(
        self,
        folder: str | Path,
        trial: int | None = None,
        *,
        max: Limits = None,
        min: Limits = None,
        code: bool = False,
    ) -> Path:
        """Copy a trial's output folder, or the code that it ran, to this machine.

        Args:
            folder: The destination, which is created if needed. An earlier download there is replaced
                whole, and other files stay. `nasq.json` there says which trial it is.
            trial: The trial's id. The default is the best trial.
            max: Upper limits for the best trial, as in `best`.
            min: Lower limits, likewise.
            code: Whether to fetch the trial's code instead, or the job's if it has no best trial. A file that
                differs is then not overwritten.

        Returns:
            The destination, with `~` expanded.

        Raises:
            InputError: The job has no such trial, a limit is invalid or comes with `trial`, `folder`
                cannot be written, or a file there that nasq did not write would be lost.
            NasqError: There is no best trial yet or none within the limits, the trial has not run, or its
                files were not kept or are not in this client's artifact store.
        """
        record = chosen_trial(self, trial, max, min)
        target = Path(folder).expanduser()
        if code:
            download_code(self._connection, self.id, record, target)
        elif record is None:
            raise NasqError(f"job {self.id} has no succeeded trial to download")
        else:
            download(self._connection, self.id, record, target)
        return target

    def enqueue(self, params: Params) -> TrialRecord:
        """Add a search trial for the given architecture, to run before those that the sampler chooses.

        The trial counts towards the budget, `search.max_trial_count`. In a job that measures architectures
        first, this adds the measure trial.

        Args:
            params: An architecture from the job's space, or any of an Optuna objective's parameters.

        Returns:
            The new trial, or the existing one if the job already has this architecture.

        Raises:
            InputError: `params` is outside the space, every trial of the budget has been created, or
                the job has ended.
        """
        return self.trial(self._changes().enqueue(params))

    def promote(self, trial: int) -> TrialRecord:
        """Add a train trial for the architecture of a succeeded search trial.

        This is in addition to the rounds, which promote the best architectures automatically.

        This also works after the job has ended, and then leaves the job's state as it is.

        Args:
            trial: The search trial's id.

        Returns:
            The train trial. An architecture that was promoted before returns its existing train trial,
            unless that has ended without success or is of an older version.

        Raises:
            InputError: The trial is not a succeeded search trial of this job, the job has no train
                stage, or the job needs more than the embedded fleet has.
        """
        return self.trial(self._changes().promote(self.trial(trial).id))

    def confirm(self, seeds: int = 5) -> None:
        """Train the finalists of a job that has ended with more seeds, to tell a real lead from a lucky one.

        This does not wait, and leaves the job's state as it is. After `wait`, its summary has the `verdict`.

        Args:
            seeds: How many train trials each finalist is to have in all.

        Raises:
            InputError: `seeds` is not from 2 to 100, the job is still running or has no succeeded train
                trial, or it needs more than the embedded fleet has.
        """
        self._changes().confirm(seeds)

    def cancel(self, trial: int | None = None) -> None:
        """Cancel the job and its trials, or one trial, without waiting for them to stop.

        `resume` continues a cancelled job.

        Args:
            trial: The id of the one trial to cancel. The job goes on, and does not run that architecture
                again in that stage. A search trial still counts towards `search.max_trial_count`.

        Raises:
            InputError: The job has no such trial, or that trial has ended.
        """
        if trial is None:
            self._changes().cancel()
        else:
            self._changes().cancel_trial(self.trial(trial).id)

    def pause(self) -> None:
        """Let the running trials finish, and start no others until `resume`.

        The job's `deadline` and `timeout` go on counting.

        Raises:
            InputError: The job has ended.
        """
        self._changes().pause()

    def update(
        self,
        *,
        parallel: int | None = None,
        max_trial_count: int | None = None,
        priority: int | None = None,
        deadline: str | float | datetime | timedelta | None = None,
        max_gpu_hours: float | None = None,
    ) -> None:
        """Change the limits of a job that is running or paused. None of its trials is interrupted.

        Args:
            parallel: The new `search.max_parallel_trial_count`.
            max_trial_count: The new total of search trials.
            priority: The new priority.
            deadline: A time, or a duration from now, as in a job file.
            max_gpu_hours: The new total of GPU hours.

        Raises:
            InputError: A value is invalid or already spent, none is given, or the job has ended.
        """
        self._changes().update(
            parallel=parallel,
            max_trial_count=max_trial_count,
            priority=priority,
            deadline=deadline,
            max_gpu_hours=max_gpu_hours,
        )

    def resume(
        self,
        max_trial_count: int | None = None,
        update: NasJobSpec | dict[str, Any] | str | Path | None = None,
        retry_failed: bool = False,
        *,
        keep_checkpoints: bool = False,
        keep_scores: bool = False,
    ) -> None:
        """Continue a paused job, or one that has ended, and requeue the trials that were cancelled with it.

        Without arguments, this does nothing to a job that is still running.

        Args:
            max_trial_count: The new total of search trials. A job that has spent its budget needs a
                larger one.
            update: A spec, a dict or the path of a job file, which replaces the name, the code, the
                limits, `notify` and the stages' blocks. By default the submitted code runs again. A stage
                whose code or `job` changes gets a new version, under which its unfinished trials start over.
            retry_failed: Whether to run each failed trial again as a new trial, on top of the budget.
            keep_checkpoints: Whether trials that start over keep their checkpoints.
            keep_scores: Whether the search's `args` or `command` may change although it has scores.

        Raises:
            InputError: An argument is invalid, or is given while the job still runs; `update` changes the
                space, metric, objectives, algorithm, seed, warm start or constraints, or without
                `keep_scores` what the search's scores mean; the job is active in another fleet; its deadline
                has passed or its GPU hours are spent; or it needs more than the embedded fleet has.
        """
        self._changes().resume(max_trial_count, update, retry_failed, keep_checkpoints, keep_scores)

    def delete(self) -> None:
        """Delete a job that has ended, with its trials and their files.

        This first waits for any cancelled attempts to stop. Files in an artifact store other than this
        client's are deleted by the workers that use it. A ledger that is a restored copy leaves the
        original's files alone.

        Raises:
            InputError: The job is still active, or its files are in S3 and `NASQ_ARTIFACTS` is not.
            NasqError: A file cannot be removed. The job is then kept, so the call can be repeated.
        """
        self._changes().delete()

    def _changes(self) -> "JobChanges":
        """Return what changes the job, or raise InputError if this handle may only read it."""
        if self._why_read_only:
            raise InputError(self._why_read_only)
        from nasq.client.changes import JobChanges  # reading needs none of its imports, which are slow

        return JobChanges(self._connection, self.id)


def connection_of(job: Job) -> Connection:
    """Return a job's connection, for nasq's own commands and pages. It is no part of the public API."""
    return job._connection


def chosen_trial(job: Job, trial: int | None, upper: Limits, lower: Limits) -> TrialRecord | None:
    """Return the trial with this id, or without an id the best one within the limits, if there is one."""
    if trial is None:
        return job.best(max=upper, min=lower)
    if upper or lower:
        raise InputError("give a trial or limits, not both")
    return job.trial(trial)


def ids_on_front(job: Job) -> set[int] | None:
    """Return the ids of the trials on either stage's front, or None if the job has only one objective."""
    if not job.spec.objectives:
        return None
    return {trial.id for trial in job.front("search") + job.front("train")}
