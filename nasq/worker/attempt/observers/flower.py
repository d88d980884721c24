"""Send a running trial's status to Flower."""

from collections.abc import Callable
from contextlib import ExitStack

from nasq._util.timer import RepeatingTimer
from nasq.model.lease import TrialStatus
from nasq.worker.attempt.lease import LeaseRenewer
from nasq.worker.attempt.observers.base import Observed, Observer

_INTERVAL_SECONDS = 3
_REPEAT_EVERY = 10
"""An unchanged status is sent again after this many intervals, for a Flower that has started since."""


class FlowerReporter(Observer):
    """Calls `announce` every few seconds, on a thread, since a send that hangs must delay nothing else."""

    def __init__(
        self, attempt: Observed, renewer: LeaseRenewer, announce: Callable[[TrialStatus], None]
    ) -> None:
        self._attempt, self._renewer, self._announce = attempt, renewer, announce
        self._last_sent: str | None = None
        self._intervals_since_sent = 0

    def before_prepare(self, until_end: ExitStack) -> None:
        # The timer's end waits for a send, which could otherwise overwrite the trial's final state.
        until_end.enter_context(RepeatingTimer(_INTERVAL_SECONDS, self._send_if_new, at_once=False))

    def _send_if_new(self) -> None:
        if self._renewer.status != "keep":
            return
        spec, latest = self._attempt.spec, self._attempt.capture.latest()
        metric = spec.metric.name
        if metric not in latest:
            metric = next(iter(latest), "")
        reason = self._renewer.trouble or None
        status = TrialStatus(
            state="running", name=spec.name, metric=metric, value=latest.get(metric), reason=reason
        )
        self._intervals_since_sent += 1
        text = repr(status)  # compared as text, since NaN never equals itself
        if text != self._last_sent or self._intervals_since_sent >= _REPEAT_EVERY:
            self._announce(status)
            self._last_sent, self._intervals_since_sent = text, 0
