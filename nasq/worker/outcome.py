"""Judging an attempt whose processes are gone. Pure."""

import math
import re
import signal

from nasq.guard.process import Exit
from nasq.ledger.messages import Outcome
from nasq.worker.metrics import Metrics

_REASON_LENGTH = 1200


def judge(
    ended: Exit, metrics: Metrics, log_tail: bytes, *, maximize: bool, program: str, worker: str
) -> Outcome:
    if ended.abandoned:
        return Outcome(state="queued", reason=f"worker {worker} lost hold of the trial's processes")
    if ended.not_started:
        return failed(f"cannot start {program!r}: {ended.not_started}")
    if metrics.rejection is not None:
        return Outcome(state="infeasible", reason=_short(f"rejected: {metrics.rejection}"))
    if ended.status:
        return failed(metrics.error or _death(ended.status) + _last_words(log_tail))
    if metrics.value is None:
        seen = ", ".join(map(repr, list(metrics.latest)[:20])) or "none"
        unread = f"; {metrics.complaints[0]}" if metrics.complaints else ""
        return failed(f"ended without a value for {metrics.objective!r}; metrics seen: {seen}{unread}")
    if not math.isfinite(metrics.value):
        return Outcome(
            state="infeasible", reason=f"the last value of {metrics.objective!r} is {metrics.value}"
        )
    return Outcome(state="succeeded", score=-metrics.value if maximize else metrics.value)


def failed(reason: str) -> Outcome:
    return Outcome(state="failed", reason=_short(reason))


def _short(reason: str) -> str:
    return reason[:_REASON_LENGTH].encode(errors="replace").decode()


def _death(status: int) -> str:
    if status > 0:
        return f"exited with status {status}"
    name = {int(known): known.name for known in signal.Signals}.get(-status, f"signal {-status}")
    return f"killed by {name}" + (", as happens when memory runs out" if name == "SIGKILL" else "")


def _last_words(log_tail: bytes) -> str:
    lines = [line.strip() for line in log_tail.decode(errors="replace").splitlines()]
    last = [line[-250:] for line in lines if re.search(r"\w", line)][-3:]
    return f"; its output ends: {' | '.join(last)}" if last else ""
