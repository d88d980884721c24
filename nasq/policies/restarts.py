"""Measure what a trial's restart has cost, and find out whether it has resumed or begun again."""

from typing import NamedTuple

_SLOWEST_REPLAY = 0.4
"""Steps that are reported again in less than this share of their usual time have not been trained again."""


class Restart(NamedTuple):
    """What one restart from a recent checkpoint has shown. A field is None until it is known."""

    began_again: bool | None = None
    """Whether the trial has trained all of its earlier steps again."""
    seconds: float | None = None
    """The running time that it has lost: to stop, store and fetch its files, start, and repeat steps."""


class Reached(NamedTuple):
    """A step, and the trial's running time over its attempts when it reported that step."""

    step: float
    seconds: float


class RestartMeter:
    """Follows the steps of an attempt that has started with a recent checkpoint.

    The earlier attempts had reported the steps from `first_step` to `last`.
    """

    def __init__(self, first_step: float, last: Reached) -> None:
        self.restart = Restart()
        self._first_step, self._last = first_step, last
        self._repeated: list[Reached] = []  # the first and the latest of the steps that came again
        self._first_new: Reached | None = None

    def note_step(self, reached: Reached, *, began_at: float | None) -> None:
        """Take in a step. `began_at` is the attempt's first, or None if it is known to have resumed."""
        if reached.step <= self._last.step:
            self._repeated = [*self._repeated[:1], reached]
        elif self._first_new is None:
            self._first_new = reached
            self.restart = Restart(self._began_again(reached, began_at))
        elif self.restart.seconds is None and reached.step > self._first_new.step:
            training = _pace(self._first_new, reached) * (self._first_new.step - self._last.step)
            lost = self._first_new.seconds - self._last.seconds - training
            self.restart = self.restart._replace(seconds=max(lost, 0))

    def _began_again(self, first_new: Reached, began_at: float | None) -> bool | None:
        if began_at is None or began_at > self._first_step:
            return False
        # A script may report its history again, or validate the weights that it has loaded.
        if self._first_step == self._last.step or not self._repeated:
            return None
        first, latest = self._repeated[0], self._repeated[-1]
        usual = _pace(latest, first_new) * (self._last.step - self._first_step)
        return latest.seconds - first.seconds > _SLOWEST_REPLAY * usual


def _pace(earlier: Reached, later: Reached) -> float:
    return (later.seconds - earlier.seconds) / (later.step - earlier.step)
