"""Follow a search trial's curve and its checkpoints, for early stopping by a model."""

import time
from collections.abc import Sequence
from pathlib import Path

from nasq.policies.restarts import Reached, Restart, RestartMeter
from nasq.policies.saves import SaveTimes
from nasq.policies.stopping.rungs import is_due
from nasq.policies.thinned_curve import CurveReport, ThinnedCurve
from nasq.worker.attempt.observers.base import Observed
from nasq.worker.attempt.observers.checkpoint_files import CheckpointFiles

_LOOK_PAUSE = 0.02
"""The pause between two looks at the files, as a share of the time since the last step."""
_STEPS_UNTIL_NEVER_QUIET = 2
_STEPS_UNTIL_NEVER_CLOSED = 10
"""After so many steps, a trial is taken never to pause between saves, or never to close a file."""
_LONGEST_SAVE_SECONDS = 120


class CurveWatch:
    """What rank 0 sees of a trial's steps and saves. Make it just before the launch.

    `folders` are those from which the trial would resume, and `claimed_at` is when the attempt began.
    """

    def __init__(self, attempt: Observed, folders: Sequence[Path], claimed_at: float) -> None:
        lease, now = attempt.lease, time.monotonic()
        self._capture, self._metrics, self._lease = attempt.capture, attempt.capture.metrics, lease
        self._trial_started = claimed_at - lease.earlier_seconds
        self._curve, self._files = ThinnedCurve(), CheckpointFiles(folders)
        saved_step = None
        if lease.has_checkpoint and self._files.has_files:
            saved_step = lease.curve_step
        self._saves = SaveTimes(now, saved_step)
        self._step_at, self._seconds = now, 0.0
        self._steps_when_told: int | None = None
        self._saving_since: float | None = None
        self._meter = None
        earlier = self._metrics.reports.curve(attempt.spec.metric.name)
        if saved_step is not None and earlier:
            self._meter = RestartMeter(min(earlier), Reached(saved_step, lease.curve_seconds))

    @property
    def step(self) -> float | None:
        """The last step that is settled, once this attempt has reported one."""
        return self._curve.step

    @property
    def restart(self) -> Restart:
        if not self._meter:
            return Restart()
        return self._meter.restart

    def update(self, *, has_ended: bool = False, is_finished: bool = False) -> None:
        """Take in new steps and saves. `is_finished` says that the trial has come to its own end."""
        metrics, before, now = self._metrics, self.step, time.monotonic()
        repeats_steps = metrics.reports.repeats_steps or self._lease.repeats_steps
        is_settled = is_finished or not repeats_steps or metrics.committed_step == metrics.reports.step
        self._capture.update_curve(self._curve, is_settled=is_settled)
        step = self.step
        if step is not None and step != before:
            self._note_step(step, now)
        is_time_to_look = is_due(step, before) or self._files.may_look(_LOOK_PAUSE * (now - self._step_at))
        if has_ended or (is_time_to_look and not metrics.helper_saves):
            self._look_at_files()

    def report(self, *, is_waiting: bool = False) -> CurveReport:
        """Return the curve. `is_waiting` says that the trial cannot save until it has an answer."""
        metrics, saves = self._metrics, self._saves
        has_checkpoint = saves.has_checkpoint or (is_waiting and saves.has_saved_during_step)
        # A restart numbers its steps from 0 unless they are given. A helper is signalled once it has saved.
        has_checkpoint = metrics.helper_saves or (has_checkpoint and metrics.reports.has_own_steps)
        repeats_steps = metrics.reports.repeats_steps
        return CurveReport(self._curve.points, self._seconds, has_checkpoint, repeats_steps=repeats_steps)

    def awaits_save(self) -> bool:
        """Return whether it is too early to say if the trial saves its last step."""
        return not self._metrics.helper_saves and self._saves.awaits_save(time.monotonic())

    def note_answer(self) -> None:
        self._saves.note_answer(time.monotonic())

    def is_time_to_suspend(self) -> bool:
        """Return whether a signal would now lose little. Call this from when the trial must be suspended."""
        metrics, saves, now = self._metrics, self._saves, time.monotonic()
        if self._steps_when_told is None:
            self._steps_when_told = saves.steps
        steps = saves.steps - self._steps_when_told
        is_patient = steps < _STEPS_UNTIL_NEVER_QUIET
        if is_patient and saves.is_step_nearly_done(now):
            return False
        if metrics.helper_saves:
            return metrics.committed_step is not None and metrics.committed_step >= (self.step or 0)
        if self._saving_since is None or self._saving_since < self._step_at:
            self._saving_since = now
        if steps >= _STEPS_UNTIL_NEVER_CLOSED or now - self._saving_since > _LONGEST_SAVE_SECONDS:
            return True
        if is_patient and saves.may_be_saving(now):
            return False
        is_saving = self._files.are_being_written()
        if self._look_at_files() and is_patient:  # last, since it is the quicker of the two
            return False
        return not is_saving

    def _note_step(self, step: float, now: float) -> None:
        self._saves.note_step(step, now)
        self._step_at, self._seconds = now, now - self._trial_started
        began_at = self._metrics.reports.first_step
        if self._metrics.helper_has_resumed:
            began_at = None
            if step == self._lease.curve_step:  # it has only reported its earlier steps again
                self._seconds = self._lease.curve_seconds
        if self._meter:
            self._meter.note_step(Reached(step, self._seconds), began_at=began_at)

    def _look_at_files(self) -> bool:
        has_changed = self._files.have_changed()
        if has_changed:
            self._saves.note_change(time.monotonic(), has_files=self._files.has_files)
        return has_changed
