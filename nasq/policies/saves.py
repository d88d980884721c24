"""Tell from the times of a trial's steps and saves how much a suspension would lose, and when to signal.

A script saves its checkpoint just before or just after it reports a step, or only now and then. Its worker
sees only that files have changed. All times are in seconds, on one clock.
"""

_MOST_UNSAVED = 0.25
"""The share of its steps that a trial may lose, for its checkpoint to count as recent."""
_PATIENCE = (0.15, 0.25, 60)
"""How long after a report a save is waited for: at least, as a share of the step, and at most."""
_QUIET = (0.1, 0.05, 5)
"""How long nothing must have changed for a save to count as complete, in the same form."""
_NEARLY_DONE = (2 / 3, 1.5)
"""Between these multiples of a step's usual time, its end is worth waiting for."""


class SaveTimes:
    """When one attempt has last reported a step, and when its checkpoint files have last changed.

    `started` is the time of its launch. `saved_step` is that of the checkpoint that it starts with, if any.
    """

    def __init__(self, started: float, saved_step: float | None) -> None:
        self.steps = 0
        """How often `note_step` has been called."""
        self._step = self._saved_step = saved_step or 0
        self._step_at = self._previous_step_at = self._goes_on_at = started
        self._saved_at: float | None = None
        if saved_step is not None:
            self._saved_at = started

    def note_step(self, step: float, now: float) -> None:
        self.steps += 1
        self._previous_step_at, self._step_at, self._goes_on_at = self._step_at, now, now
        self._step = step
        if self._is_step_saved:
            self._saved_step = step

    def note_answer(self, now: float) -> None:
        """Note that the trial has been waiting for its worker since it reported, and could not save."""
        self._goes_on_at = now

    def note_change(self, now: float, *, has_files: bool) -> None:
        self._saved_at = None
        if has_files:
            self._saved_at, self._saved_step = now, self._step

    @property
    def step_seconds(self) -> float:
        """The time of the last step. That of the first includes the trial's start."""
        return self._step_at - self._previous_step_at

    @property
    def has_checkpoint(self) -> bool:
        """Whether the last step is saved, or else most of the trial's training is."""
        if self._saved_at is None:
            return False
        return self._step - self._saved_step <= _MOST_UNSAVED * abs(self._step)

    @property
    def has_saved_during_step(self) -> bool:
        """Whether the trial has saved since its previous report, as one does that saves each step."""
        return self.steps > 1 and self._saved_at is not None and self._saved_at >= self._previous_step_at

    def awaits_save(self, now: float) -> bool:
        """Return whether the trial may be about to save the step that it has just reported."""
        if self._is_step_saved or not (self.steps == 1 or self.has_saved_during_step):
            return False
        return now - self._goes_on_at < self._share_of_step(*_PATIENCE)

    def may_be_saving(self, now: float) -> bool:
        """Return whether the trial may be about to save, or be between two writes of one save."""
        last_event = max(self._goes_on_at, self._saved_at or self._goes_on_at)
        return self.awaits_save(now) or now - last_event < self._share_of_step(*_QUIET)

    def is_step_nearly_done(self, now: float) -> bool:
        """Return whether the trial is expected to end its next step soon, which a signal would waste."""
        low, high = _NEARLY_DONE
        return low * self.step_seconds <= now - self._goes_on_at < high * self.step_seconds

    @property
    def _is_step_saved(self) -> bool:
        """Whether the last save is nearer to the last report than to the one before, or later."""
        return self._saved_at is not None and self._saved_at >= self._step_at - self.step_seconds / 2

    def _share_of_step(self, least: float, share: float, most: float) -> float:
        return min(max(share * self.step_seconds, least), most)
