"""Judging an attempt whose processes are gone."""

import math
import re
import signal
import time
from collections.abc import Mapping
from pathlib import Path

from nasq.guard.process import Exit
from nasq.ledger.messages import Outcome
from nasq.spec.objective import Constraint, MetricSpec, breach
from nasq.worker.attempt.metrics import Metrics

HANDED_BACK = Outcome(state="queued")
STOPPED = Outcome(state="stopped")
DISMISSED = Outcome(state="dismissed")

_REASON_LENGTH = 1200
_LOST_PEER = re.compile(
    r"Connection\w*Error|BrokenPipe|Broken pipe|SIGPIPE|EOFError|Connection (reset|closed|refused)"
    r"|Socket closed|UnavailableError|HorovodInternalError|Horovod has been shut down"
    r"|ncclRemoteError|remote process exited"
)
"""What Python, Gloo, gRPC, TensorFlow, Horovod and NCCL say when the other end of a connection is gone."""
_LOST_PEER_SECONDS = 10


def judge(
    ended: Exit,
    metrics: Metrics,
    output: str,
    *,
    explanation: str | None,
    metric: MetricSpec | None,
    constraints: list[Constraint],
    program: str,
    role: str | None,
    worker: str,
) -> Outcome:
    """`metric` is None for a rank whose metrics do not count. `role` is that of what ended first."""
    if ended.abandoned:
        return Outcome(state="queued", reason=f"worker {worker} lost hold of the trial's processes")
    if ended.not_started:
        return failed(f"cannot start {program!r}: {ended.not_started}")
    if metrics.rejection is not None:
        return rejected(metrics)
    if final := in_breach(constraints, metrics.final):
        return final
    if ended.status or role:
        death = (f"{role}: " if role else "") + _death(ended.status or 0) + _log_excerpt(output)
        return failed(explanation or metrics.error or death, ended.at)
    return _of_result(metrics, metric, constraints) if metric else Outcome(state="succeeded")


def _of_result(metrics: Metrics, metric: MetricSpec, constraints: list[Constraint]) -> Outcome:
    if broken := in_breach(constraints, metrics.latest):
        return broken
    for name in [metric.name, *(constraint.metric for constraint in constraints)]:
        if name not in metrics.latest:
            seen = ", ".join(map(repr, list(metrics.latest)[:20])) or "none"
            unread = f"; {metrics.complaints[0]}" if metrics.complaints else ""
            whose = "" if name == metric.name else ", which a constraint limits"
            return failed(f"ended without a value for {name!r}{whose}; metrics seen: {seen}{unread}")
        if not math.isfinite(value := metrics.latest[name]):
            return Outcome(state="infeasible", reason=f"the last value of {name!r} is {value}")
    return Outcome(state="succeeded", score=metric.score(metrics.latest[metric.name]))


def in_breach(constraints: list[Constraint], values: Mapping[str, float]) -> Outcome | None:
    reason = breach(constraints, values)
    return Outcome(state="infeasible", reason=_short(reason)) if reason else None


def failed(reason: str, at: float | None = None) -> Outcome:
    return Outcome(state="failed", reason=_short(reason), at=at or time.monotonic())


def rejected(metrics: Metrics) -> Outcome:
    return Outcome(state="infeasible", reason=_short(f"rejected: {metrics.rejection}"))


def crowded_out(worker: str, disk: Path) -> Outcome:
    """A failure on a disk that others filled is the machine's, so the trial runs again."""
    return Outcome(state="queued", reason=_short(f"the disk of {disk} on worker {worker} is full"))


def of_rank(outcome: Outcome, rank: int, worker: str) -> Outcome:
    """Name the rank in a failure's reason, and date a failure that a lost peer explains after the others.

    The ledger keeps a gang's earliest failure. A rank can fail within a millisecond of its peer, and on a
    busy machine its worker often sees that before the peer's worker sees the exit that caused it.
    """
    if outcome.state != "failed":
        return outcome
    at = outcome.at
    if at is not None and _LOST_PEER.search(outcome.reason or ""):
        at += _LOST_PEER_SECONDS
    return outcome.model_copy(update={"reason": f"rank {rank} on {worker}: {outcome.reason}", "at": at})


def _short(reason: str) -> str:
    return reason[:_REASON_LENGTH].encode(errors="replace").decode()


def _death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = {int(known): known.name for known in signal.Signals}.get(-status, f"signal {-status}")
    return f"killed by {name}" + (", as happens when memory runs out" if name == "SIGKILL" else "")


def _log_excerpt(output: str) -> str:
    lines = [line.strip() for line in output.splitlines()]
    last = [line[-250:] for line in lines if re.search(r"\w", line)][-3:]
    return f"; its output ends: {' | '.join(last)}" if last else ""
