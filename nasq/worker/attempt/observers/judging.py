"""Have a trial judged by the stopping policy at each rung, and choose when to suspend or stop it."""

import math
import time
from bisect import bisect_left
from collections.abc import Callable
from contextlib import ExitStack

from nasq.artifacts.layout import AttemptFiles
from nasq.model.lease import LeaseStatus
from nasq.model.progress import Outcome
from nasq.policies.stopping.rungs import is_due
from nasq.spec.stage_settings import CurveStopping
from nasq.worker.attempt.lease import LeaseRenewer
from nasq.worker.attempt.observers.base import Observed
from nasq.worker.attempt.observers.curve import CurveWatch
from nasq.worker.attempt.observers.stopping import Stopping

_TICK_SECONDS = 0.05
_QUICK_TICK_SECONDS = 0.01
_QUICK_SECONDS = 0.5
"""For so long after the trial is due, the ticks are quick."""
_FIRST_PAUSE_SECONDS = 0.025
_BACK_OFF = 0.3
"""The pause before the worker asks again, as a share of the time for which it has waited."""
_ANSWER_SECONDS = 2
"""How long `should_prune` waits for a decision. One that is overdue is not waited for again."""
_LAST_STEP = 2**53


class Judging(Stopping):
    """Early stopping by a model, as rank 0 of a search trial sees it. `files` returns its folders."""

    def __init__(
        self, attempt: Observed, rule: CurveStopping, renewer: LeaseRenewer, files: Callable[[], AttemptFiles]
    ) -> None:
        super().__init__(attempt, answers=True)
        self.tick_seconds = _TICK_SECONDS
        self._attempt, self._renewer, self._files = attempt, renewer, files
        self._max_step = rule.max_step
        self._claimed_at = time.monotonic()
        self._watch: CurveWatch
        self._judged_step = renewer.judged_step
        self._due_step: float | None = None
        self._undecided_since: float | None = None
        self._due_at = self._ask_at = -math.inf
        self._was_stopped_while_asking = False

    def before_launch(self, until_exit: ExitStack) -> None:
        files = self._files()
        folders = [files.checkpoints]
        if self._attempt.stage.job.protocol == "vertex":  # its trainers resume from their job's folder
            folders.append(files.output)
        self._watch = CurveWatch(self._attempt, folders, self._claimed_at)
        self._write_answer(self._next_rung())

    def on_tick(self) -> None:
        is_asked, now = self._is_asked, time.monotonic()  # first, since its report came before its question
        self._watch.update()
        if self._renewer.judged_step != self._judged_step:
            self._judged_step, self._due_step, self._undecided_since = self._renewer.judged_step, None, None
        is_due_now = self._is_due()
        # The policy judges whatever curve the ledger has, so a rung is held back until its save is known.
        if not (is_due_now and not is_asked and self._watch.awaits_save()):
            self._report(is_due_now, is_waiting=is_asked)
            if is_due_now:
                self._ask_for_decision(now)
        if self.answer_file:
            self._answer(is_asked, is_due_now, now)
        self.tick_seconds = _TICK_SECONDS
        if now - self._due_at < _QUICK_SECONDS and (is_due_now or self._renewer.status == "suspended"):
            self.tick_seconds = _QUICK_TICK_SECONDS

    def delays_signal(self, status: LeaseStatus) -> bool:
        if status == "suspended":
            return self._may_be_at_its_end() or not self._watch.is_time_to_suspend()
        if status != "stopped":
            return False
        if self._has_more_steps() and not self._was_stopped_while_asking:
            return False
        return self._may_end_by_itself()

    def while_stopping(self) -> None:
        if self._renewer.status in ("suspended", "stopped"):
            self._renewer.stop_other_ranks()

    def after_exit(self, outcome: Outcome) -> Outcome:
        self._watch.update(has_ended=True, is_finished=outcome.state in ("succeeded", "infeasible"))
        self._report(is_due=False)
        return outcome

    def _is_due(self) -> bool:
        step, earlier_step = self._watch.step, self._attempt.lease.curve_step
        if step is None or step == self._max_step or self._metrics.is_ending:
            return False
        is_new = earlier_step is None or step > earlier_step
        return is_new and self._renewer.status == "keep" and is_due(step, self._judged_step)

    def _may_be_at_its_end(self) -> bool:
        step = self._metrics.reports.step
        return self._metrics.is_ending or (step is not None and step == self._max_step)

    def _has_more_steps(self) -> bool:
        """Whether the trial is short of `max_step`, or else of the step at which any trial has succeeded."""
        step, length = self._metrics.reports.step, self._renewer.shortest_length
        if step is None or self._metrics.is_ending:
            return False
        if self._max_step is not None and step <= self._max_step:
            length = self._max_step
        return length is not None and step < length

    def _report(self, is_due: bool, *, is_waiting: bool = False) -> None:
        if self._watch.step is not None:
            self._renewer.curve = self._watch.report(is_waiting=is_waiting)._replace(is_due=is_due)
            self._renewer.restart = self._watch.restart

    def _ask_for_decision(self, now: float) -> None:
        """Renew at once at a new rung, and then ever less often, since the coordinator may be down."""
        if self._undecided_since is None:
            self._undecided_since = now
        if self._due_step is None or is_due(self._watch.step, self._due_step):
            self._due_step, self._due_at, self._ask_at = self._watch.step, now, now
        if now >= self._ask_at:
            self._ask_at = now + max(_FIRST_PAUSE_SECONDS, _BACK_OFF * (now - self._due_at))
            self._renewer.renew_now()

    def _answer(self, is_asked: bool, is_due: bool, now: float) -> None:
        """Answer `should_prune`. It is false for a trial that is to be suspended, which gets a signal."""
        if self._renewer.status == "stopped" and not self._was_told_to_stop:
            self._was_told_to_stop, self._was_stopped_while_asking = True, is_asked
            self._write_answer(self._next_rung())
        elif is_asked and not (is_due and now - (self._undecided_since or now) < _ANSWER_SECONDS):
            self._answered += 1
            self._watch.note_answer()
            self._write_answer(self._next_rung())

    def _next_rung(self) -> float:
        """Return the first whole step at which the trial will be due again."""
        passed = [step for step in (self._watch.step, self._judged_step) if step is not None]
        last = max(passed, default=None)
        return bisect_left(range(_LAST_STEP), True, key=lambda step: is_due(step, last))
