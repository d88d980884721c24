"""The data of a job's page, kept up to date by reading only the trials that can have changed."""

import json
import secrets
import threading
import time
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

from nasq.analysis.importance import importances
from nasq.client.connection import Connection
from nasq.client.job import Job, connection_of
from nasq.client.pilot import read_pilot
from nasq.client.reasons import with_waiting_reasons
from nasq.display import text as display
from nasq.model.records import Finalist, JobSummary, TrialRecord
from nasq.pilot.text import pilot_lines
from nasq.spec.job import StageName
from nasq.spec.values import Params
from nasq.web.serialize import curves, is_final, known_goals, trial_row

_CURVES: dict[StageName, int] = {"train": 4, "search": 8}
_RUNNING_CURVES = 8
_CURVE_METRICS = 12
_REFIT_PAUSE_FACTOR = 200
"""While a job runs, wait this many times the last computation's CPU time before recomputing importances."""


class News(NamedTuple):
    """What one reading of a job has found."""

    summary: JobSummary
    running: list[TrialRecord]
    suspended: list[TrialRecord]
    finalists: list[Finalist]
    pilot: list[str]
    """For a pilot that has ended, the lines of its result. The last is its advice."""
    parts: str
    """The data that has changed, as a JSON object."""
    cursor: str


class JobFeed:
    """The data that the dashboard shows for one job, sent to the browser incrementally.

    The data is split into named parts, such as one for each trial. Each part is stored as JSON, with the
    version at which it last changed. The browser sends the cursor (a version marker) from its last update,
    and gets only the parts that have changed since.
    """

    def __init__(self, connection: Connection, job: str) -> None:
        self._read = connection.ledger.read
        self.job = Job(connection, job)
        spec = self.job.spec
        # `resume --update` cannot change these.
        self.metric = spec.metric
        self._space = None if spec.learns_space else spec.space
        self.objectives, self._goals = spec.all_objectives, known_goals(spec)
        self._lock = threading.Lock()
        self._epoch = secrets.token_hex(4)
        self._version = 0
        self._parts: dict[str, tuple[int, str]] = {}  # name -> (version, JSON), in the order of versions
        self._last_trial = 0
        self._unfinished: dict[int, TrialRecord] = {}
        self._results: list[tuple[Params, float]] = []
        self._fitted_count = -1
        self._refit_at = 0.0
        self._rounds = 0
        self._curves: dict[int, tuple[TrialRecord, Any]] = {}
        self._trained = -1
        self._judged: object = None
        self._finalists: list[Finalist] = []
        self._pilot: list[str] = []

    def since(self, cursor: str) -> News:
        """Read the job again, with the data that has changed since `cursor`.

        `cursor` is from an earlier call. If it is empty, malformed or from another `JobFeed`, all the data is
        returned.
        """
        with self._lock:
            summary = self.job.summary()
            self._version += 1
            self._put("epoch", self._epoch)
            self._put("best", summary.best and summary.best.id)
            self._put("goals", self._goals)
            self._put("objectives", [each.name for each in self.objectives])
            self._read_outcome(summary)  # before the trials, so that the page has all that they name
            self._read_trials()
            running = [trial for trial in self._unfinished.values() if trial.state == "running"]
            self._read_curves(running)
            self._read_rounds()
            self._read_analysis(summary)
            if summary.active or "now" not in self._parts:  # the timeline draws running trials up to now
                self._put("now", round(time.time() * 1000))
            epoch, _, number = cursor.partition("-")
            known = 0
            if epoch == self._epoch and number.isdecimal() and len(number) < 18:
                known = int(number)
            changed = takewhile(lambda part: part[1][0] > known, reversed(self._parts.items()))
            parts = ",".join(f'"{name}":{text}' for name, (_, text) in changed)
            suspended = [trial for trial in self._unfinished.values() if trial.suspended]
            next_cursor = f"{self._epoch}-{self._version}"
            return News(
                summary, running, suspended, self._finalists, self._pilot, f"{{{parts}}}", next_cursor
            )

    def _put(self, name: str, value: object) -> None:
        """Store one named part of the page's data as JSON, with the current version, if it has changed."""
        text = json.dumps(value, separators=(",", ":"), allow_nan=False)
        if name not in self._parts or self._parts[name][1] != text:
            self._parts.pop(name, None)
            self._parts[name] = (self._version, text)

    def _read_trials(self) -> None:
        """Read the new trials and those that can still change."""
        earlier = self._read.trials_by_id(self.job.id, list(self._unfinished))
        new = self._read.trials(self.job.id, after=self._last_trial)
        for trial in with_waiting_reasons(connection_of(self.job), self.job.id, [*earlier, *new]):
            self._put(str(trial.id), trial_row(trial, self.metric, partial(self._read.attempts, self.job.id)))
            self._last_trial = max(self._last_trial, trial.id)
            self._unfinished[trial.id] = trial
            if is_final(trial):
                del self._unfinished[trial.id]
                self._add_result(trial)

    def _add_result(self, trial: TrialRecord) -> None:
        """Keep an ended trial for the importances. One that a model has stopped counts by its prediction."""
        if trial.baseline:  # it may be outside the space
            return
        value = trial.value
        if trial.is_stopped_by_model:
            value = trial.outlook.value if trial.outlook else None
        if trial.stage == "search" and trial.state in ("succeeded", "stopped") and value is not None:
            self._results.append((trial.params, self.metric.score(value)))

    def _read_outcome(self, summary: JobSummary) -> None:
        """Read what changes only when a trial succeeds, the finalists change, or the job ends or resumes."""
        progress = (
            summary.active,
            summary.finalists,
            [counts["succeeded"] for counts in summary.counts.values()],
        )
        if progress != self._judged:
            front = []
            if len(self.objectives) > 1:
                front = [trial.id for trial in self.job.front()]
            self._put("front", front)
            self._put("finalists", [each.model_dump() for each in summary.finalists])
            self._put("kept", self._kept_search_trials())
            pilot = read_pilot(self.job)
            if pilot:
                self._finalists, self._pilot = [], list(filter(None, pilot_lines(pilot)))
            else:
                self._finalists, self._pilot = self.job.finalists(), []
            self._judged = progress

    def _kept_search_trials(self) -> list[int] | None:
        """Return the ids of the best search trials, which keep their files, or None if all do."""
        keep = self.job.spec.leaders_kept()
        if keep is None:
            return None
        ids = [each.trial for each in self._read.candidates(self.job.id, keep)]
        return [trial.id for trial in self._read.trials_by_id(self.job.id, ids) if not trial.discarded]

    def _read_curves(self, running: list[TrialRecord]) -> None:
        """Read the learning curves of the best trials and of some running trials."""
        running = sorted((each for each in running if each.metrics), key=lambda trial: trial.stage != "train")
        leaders = [t for stage, most in _CURVES.items() for t in self._read.leaders(self.job.id, stage, most)]
        known, self._curves = self._curves, {}
        for trial in running[:_RUNNING_CURVES] + leaders:
            if trial.id in known and is_final(known[trial.id][0]):
                self._curves[trial.id] = known[trial.id]
            else:
                points, _ = self._read.curves(self.job.id, trial.id)
                self._curves[trial.id] = (trial, curves(points, self.metric.name, _CURVE_METRICS))
        self._put("curves", [{"id": id, "lines": lines} for id, (_, lines) in self._curves.items() if lines])

    def _read_rounds(self) -> None:
        for each in self._read.rounds(self.job.id, after=self._rounds):
            self._put(f"round-{each.number}", {"number": each.number, "after": each.after})
            self._rounds = each.number

    def _read_analysis(self, summary: JobSummary) -> None:
        """Recompute the decisions' importances and the stages' rank correlation, if there are new results."""
        if len(self._results) > self._fitted_count and (
            time.monotonic() >= self._refit_at or not summary.active
        ):
            began = time.thread_time()
            self._put("decisions", [each._asdict() for each in importances(self._space, self._results)])
            self._fitted_count = len(self._results)
            self._refit_at = time.monotonic() + _REFIT_PAUSE_FACTOR * (time.thread_time() - began)
        trained = summary.counts["train"]["succeeded"]
        if trained != self._trained:
            agreement = ""
            if trained:
                agreement = display.agreement(self.job.agreement())
            self._put("agreement", agreement)
            self._trained = trained
