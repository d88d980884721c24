"""Showing a running trial's latest value in Flower."""

from collections.abc import Iterator
from contextlib import contextmanager

from nasq._util.timer import RepeatingTimer
from nasq.ledger.messages import TrialStatus
from nasq.queue.dispatcher import Dispatcher
from nasq.queue.events import announce
from nasq.spec.job import NasJobSpec
from nasq.worker.attempt.lease import Holding

_SECONDS = 3
_REPEAT_EVERY = 10
"""Ticks, for a Flower that has started since."""


@contextmanager
def commentary(dispatcher: Dispatcher, held: Holding, spec: NasJobSpec) -> Iterator[None]:
    """On a thread of its own, since a message that hangs must not hold up the lease's renewal."""
    lease = held.lease
    last, silent = None, 0

    def tell() -> None:
        nonlocal last, silent
        latest = dict(held.capture.metrics.latest) if held.capture else {}
        metric = spec.metric.name if spec.metric.name in latest else next(iter(latest), "")
        now = TrialStatus(
            state="running",
            name=spec.name,
            metric=metric,
            value=latest.get(metric),
            reason=held.trouble or None,
        )
        silent += 1
        if held.verdict == "keep" and (repr(now) != last or silent >= _REPEAT_EVERY):
            announce(dispatcher.app, held.context.member, lease.job, lease.trial, now)
            last, silent = repr(now), 0

    ticker = RepeatingTimer(_SECONDS, tell, at_once=False)
    ticker.start()
    try:
        yield
    finally:
        ticker.stop()
