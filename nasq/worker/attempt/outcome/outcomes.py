"""Build the `Outcome` for each way in which an attempt can end, and decide which one applies."""

import math
import re
import signal
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from nasq._util.text import describe_duration, without_escapes
from nasq.guard.process import Exit
from nasq.model.lease import Lease
from nasq.model.progress import Outcome
from nasq.policies.retry import Escalation
from nasq.spec.memory import describe_memory
from nasq.spec.objective import Constraint, scores_of, violation
from nasq.worker.attempt.capture.metrics import Metrics
from nasq.worker.attempt.outcome.expected import Expected

PRUNED = Outcome(cause="pruned")
SUSPENDED = Outcome(cause="suspended")
CANCELLED = Outcome(cause="cancelled")
"""The trial was cancelled, or another rank of its gang has ended the attempt."""
LEASE_LOST = Outcome(cause="cancelled")
RANK_NOT_NEEDED = Outcome(cause="cancelled")
"""Rank 0 has succeeded, and this rank would not end by itself."""
WORKER_STOPPING = Outcome(cause="worker_stopped", reason="its worker was stopped")
PREEMPTED = Outcome(cause="preempted", reason="preempted")

_REASON_LENGTH = 1200
_LOST_PEER = re.compile(
    r"Connection\w*Error|BrokenPipe|Broken pipe|SIGPIPE|EOFError|Connection (reset|closed|refused)"
    r"|Socket closed|UnavailableError|HorovodInternalError|Horovod has been shut down"
    r"|ncclRemoteError|remote process exited"
)
"""What Python, Gloo, gRPC, TensorFlow, Horovod and NCCL say when the other end of a connection is gone."""
_LOST_PEER_SECONDS = 10
_HYDRA_DETAILS = re.compile(
    r"^(\t| +(full_key:|\w+_type=)|Config search path|Available options|.*HYDRA_FULL_ERROR=1).*", re.MULTILINE
)
"""The lines that Hydra prints after the cause of an error."""
_LIGHTNING_KILLS_ITSELF = "Forcefully terminating all other processes"


def succeeded(score: float | None = None, *other_scores: float) -> Outcome:
    return Outcome(cause="succeeded", score=score, other_scores=other_scores)


def infeasible(reason: str) -> Outcome:
    return Outcome(cause="infeasible", reason=_short(reason))


def diverged(reason: str) -> Outcome:
    """Return the outcome of a trial whose result is NaN or infinite, which a broken machine can cause too."""
    return Outcome(cause="diverged", reason=_short(reason))


def trial_error(reason: str, at: float | None = None) -> Outcome:
    """Return the outcome of an error in the trial itself. `at` is its time, by `time.monotonic`."""
    return Outcome(cause="trial_error", reason=_short(reason), at=at or time.monotonic())


def out_of_memory(error: str, escalation: Escalation | None, had: int | None) -> Outcome:
    """Return the outcome of a trial that ran out of GPU memory. Without an `escalation`, it is infeasible.

    `had` is the bytes of the GPU that it had to itself: 0 if they are not known, and None if it had a share.
    """
    if had is None:
        where = "a shared GPU"
    elif had:
        where = f"a GPU of {describe_memory(had)}"
    else:
        where = "a whole GPU"
    if not escalation:
        return infeasible(f"out of memory on {where}, and no larger one can run it: {error}")
    reason = _short(f"out of memory on {where}: {error[:200]}")
    return Outcome(cause="out_of_memory", reason=reason, escalation=escalation, at=time.monotonic())


def timed_beside_others(name: str, lease: Lease) -> Outcome:
    """Return the outcome of a trial that must take the timing `name` again, with its machine to itself."""
    alone = Escalation(lease.resources.model_copy(update={"exclusive": True}), lease.needs_largest_gpu)
    reason = _short(f"its {name} was timed on a shared machine, and is timed again alone")
    return Outcome(cause="timed_beside_others", reason=reason, escalation=alone, at=time.monotonic())


def timed_out(seconds: float) -> Outcome:
    return Outcome(cause="timeout", reason=f"timed out after {seconds:g} s", at=time.monotonic())


def stalled(seconds: float) -> Outcome:
    return Outcome(
        cause="stalled", reason=f"stalled: no output and no report for {seconds:g} s", at=time.monotonic()
    )


def seems_to_hang(seconds: float) -> Outcome:
    """Return the outcome of a silent trial that has no `stall_timeout`. It runs again, for longer."""
    reason = f"stalled: no output, no report and no new file for {describe_duration(seconds)}"
    return Outcome(cause="stalled", reason=reason, retry="free", at=time.monotonic())


def stalled_for_good(seconds: float, stalls: int) -> Outcome:
    """Return the outcome of a trial that has no `stall_timeout`, and has hung in each of its attempts."""
    reason = (
        f"stalled {stalls} times, last with no output, no report and no new file for "
        f"{describe_duration(seconds)}; if it needs that long, set stall_timeout"
    )
    return Outcome(cause="timeout", reason=reason, at=time.monotonic())


def worker_broken(reason: str) -> Outcome:
    """Return the outcome of a trial on a worker that could run no other trial either."""
    return Outcome(cause="worker_broken", reason=_short(reason))


def asset_broken(reason: str) -> Outcome:
    """Return the outcome of a trial whose job's environment, image or data does not work on this worker."""
    return worker_broken(reason).model_copy(update={"bars_worker": True})


def worker_error(reason: str) -> Outcome:
    """Return the outcome of a trial that the worker could not prepare, run or store."""
    return Outcome(cause="worker_error", reason=_short(reason), at=time.monotonic())


def worker_unfit(reason: str) -> Outcome:
    """Return the outcome of a trial that this worker cannot run for now."""
    return Outcome(cause="worker_unfit", reason=_short(reason))


def rejected(metrics: Metrics) -> Outcome:
    """Return the outcome of a trial whose own code reported that its parameters are infeasible."""
    return infeasible(f"rejected: {metrics.rejection}")


def flooded(limit_bytes: int) -> Outcome:
    reason = f"flooded its log or metrics file with over {limit_bytes // 10**6} MB; write less often"
    return trial_error(reason).model_copy(update={"would_harm_another_worker": True})


def disk_full(worker: str, disk: Path) -> Outcome:
    """Return the outcome of a trial that failed on a full disk, which the trial did not fill itself."""
    return worker_unfit(f"the disk of {disk} on worker {worker} is full")


def filled_disk(failure: Outcome, worker: str, disk: Path) -> Outcome:
    """Return the outcome of a trial that failed on a disk that it filled itself."""
    reason = f"filled the disk of {disk} on worker {worker}: {failure.reason}"
    return trial_error(reason, failure.at).model_copy(update={"would_harm_another_worker": True})


def rendezvous_ended(*, is_mpi: bool) -> Outcome:
    """Return the outcome of a distributed trial whose rendezvous program ended before rank 0 did.

    That program connects the ranks to each other. With MPI, it runs `mpiexec`.
    """
    if is_mpi:
        return trial_error(
            "mpiexec ended, as it does when a rank calls MPI_Abort or leaves without MPI_Finalize"
        )
    return worker_error("the ranks' rendezvous was killed")


def check_constraints(constraints: Sequence[Constraint], values: Mapping[str, float]) -> Outcome | None:
    """Return an infeasible outcome if a value breaks a constraint, and otherwise None."""
    finite = {name: value for name, value in values.items() if math.isfinite(value)}
    reason = violation(constraints, finite)
    if reason:
        return infeasible(reason)
    reason = violation(constraints, values)
    if reason:
        return diverged(reason)
    return None


def judge(
    ended: Exit,
    metrics: Metrics,
    output: str,
    *,
    explanation: str | None,
    expected: Expected | None,
    program: str,
    role: str | None,
    worker: str,
) -> Outcome:
    """Decide the outcome of an attempt whose processes ended by themselves, and were not stopped by nasq.

    `ended`, `program` and `role` describe the program that ended first. `output` is the end of the log, and
    `explanation` is the cause of failure that the tool's launcher recognized in it, if any. `expected` is
    None for a rank whose metrics do not count.
    """
    if ended.abandoned:
        return worker_unfit(f"worker {worker} lost hold of the trial's processes")
    if ended.not_started:
        return trial_error(f"cannot start {program!r}: {ended.not_started}")
    if metrics.rejection is not None:
        return rejected(metrics)
    if metrics.pruned is not None:
        return PRUNED
    if expected:
        broken = check_constraints(expected.constraints, metrics.reports.settled())
        if broken:
            return broken
    if ended.status or role:
        how = _describe_exit(ended.status or 0, output) + _log_excerpt(output)
        if role:
            how = f"{role}: {how}"
        return trial_error(explanation or metrics.error or how, ended.at)
    if expected:
        return _judge_metrics(metrics, expected)
    return succeeded()


def _judge_metrics(metrics: Metrics, expected: Expected) -> Outcome:
    """Decide the outcome of a trial that exited with status 0, from its result."""
    values = metrics.values
    late = {each.metric: metrics.reports.first_after_result(each.metric) for each in expected.constraints}
    limited = {name: value for name, value in late.items() if value is not None} | dict(values)
    broken = check_constraints(expected.constraints, limited)
    if broken:
        return broken
    for name in expected.names:
        if name in expected.required and name not in values:
            missing = ", ".join(filter(None, [repr(name), expected.required[name]]))
            seen = ", ".join(map(repr, list(values)[:20])) or "none"
            parts = [
                f"ended without a value for {missing}",
                f"metrics seen: {seen}",
                _why_none(metrics, name),
            ]
            return trial_error("; ".join(filter(None, parts)))
        value = values.get(name, 0)
        if not math.isfinite(value):
            return diverged(f"the last value of {name!r} is {value}")
    if not expected.is_scored:
        return succeeded(0)
    return succeeded(*scores_of(expected.objectives, values))


def _why_none(metrics: Metrics, name: str) -> str | None:
    """Say why a trial's result lacks a metric, if that is known."""
    if name in metrics.unreadable:
        return metrics.unreadable[name]
    if metrics.reports.first_after_result(name) is not None:
        return "it was reported only after the best step; report it at each step, or return it"
    if metrics.has_pattern(name):
        return f"no line of its output matches metric_patterns.{name}"
    if metrics.complaints:
        return metrics.complaints[0]
    return None


def unchecked_limits(metrics: Metrics, expected: Expected) -> list[str]:
    """Return a warning for each constraint whose metric is not in the result of a trial that succeeded."""
    warnings = []
    for name in (each.metric for each in expected.constraints if each.metric not in metrics.values):
        if metrics.reports.first_after_result(name) is None:
            warnings.append(f"it did not report {name}, so only its search trial met that limit")
        else:
            warnings.append(f"it reported {name} only after its best step, and met that limit there")
    return warnings


def of_rank(outcome: Outcome, rank: int, worker: str) -> Outcome:
    """Return `outcome`, with the rank and the worker's name added to its reason if it is a failure.

    If the failure looks like a lost connection to another rank, also move its timestamp later. nasq reports a
    distributed trial's earliest failure as the cause. A rank can fail within a millisecond of the rank that
    crashed, and on a busy machine this second failure is often noticed first.
    """
    if outcome.state != "failed":
        return outcome
    at = outcome.at
    if at is not None and _LOST_PEER.search(outcome.reason or ""):
        at += _LOST_PEER_SECONDS
    return outcome.model_copy(update={"reason": f"rank {rank} on {worker}: {outcome.reason}", "at": at})


def _short(reason: str) -> str:
    """Cut a reason to the length that is stored, without colours and what UTF-8 cannot encode."""
    return without_escapes(reason)[:_REASON_LENGTH].encode(errors="replace").decode()


def _describe_exit(status: int, output: str) -> str:
    if status >= 0:
        return f"exited with status {status}"
    if status == -signal.SIGKILL and _LIGHTNING_KILLS_ITSELF in output:
        return "a rank that Lightning started has failed"
    try:
        return f"killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"killed by signal {-status}"


def _log_excerpt(output: str) -> str:
    if "HYDRA_FULL_ERROR=1" in output:
        output = _HYDRA_DETAILS.sub("", output)
    lines = [line.strip() for line in without_escapes(output).splitlines()]
    last = [line[-250:] for line in lines if re.search(r"\w", line)][-3:]
    if last and re.match(r"\S+: error: ", last[-1]):  # argparse, which prints its usage first
        last = last[-1:]
    if not last:
        return ""
    return f"; its output ends: {' | '.join(last)}"
