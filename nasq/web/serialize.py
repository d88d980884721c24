"""Convert records to the JSON values that the pages' scripts draw."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from nasq._util.text import without_escapes
from nasq.analysis.curves import by_metric, downsample
from nasq.display import text as display
from nasq.model.records import AttemptRecord, TrialRecord
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import MetricSpec, Points

_CURVE_BUCKETS = 150
_TEXT_LENGTH = 300


def known_goals(spec: NasJobSpec) -> list[tuple[str, str]]:
    """List the metrics whose goal the job tells: its objectives, then those with a limit on one side."""
    goals: list[tuple[str, str]] = [(each.name, each.goal) for each in spec.all_objectives]
    for each in spec.constraints:
        if each.min is None:
            goals.append((each.metric, "minimize"))
        elif each.max is None:
            goals.append((each.metric, "maximize"))
    return goals


def is_final(trial: TrialRecord) -> bool:
    """Return whether a trial's state can no longer change. A cancelled trial can run again on resume."""
    return trial.state not in ("queued", "running", "cancelled")


def trial_row(
    trial: TrialRecord, metric: MetricSpec, read_attempts: Callable[[int], list[AttemptRecord]]
) -> dict[str, Any]:
    """Convert a trial to the JSON object that the job page's leaderboard and charts read.

    The leaderboard lists trials by ascending `group` and then `score`. Times are milliseconds since the
    epoch. `spans` has one `[worker, start, end, state]` for each rank of each attempt.
    """
    score = reason = seconds = None
    if trial.value is not None:
        score = metric.score(trial.value)
    if trial.reason is not None:
        reason = _truncate(without_escapes(trial.reason))
    if trial.attempts and trial.state != "running":
        seconds = round(trial.seconds, 1)
    return {
        "id": trial.id,
        "stage": trial.stage,
        "state": trial.state,
        "suspended": trial.suspended,
        "value": trial.value,
        "group": _leaderboard_group(trial),
        "score": score,
        "metrics": [[name, value] for name, value in trial.metrics.items() if math.isfinite(value)],
        "completion": trial.completion,
        "version": trial.version,
        "source": trial.search_trial,
        "baseline": trial.baseline,
        "replicate": trial.replicate,
        "ended": _milliseconds(trial.ended_at),
        "seconds": seconds,
        "architecture": _truncate(display.architecture(trial.params)),
        "reason": reason,
        "spans": [
            [worker, _milliseconds(each.started_at), _milliseconds(each.ended_at), _end_of(each)]
            for each in _attempts(trial, read_attempts)
            for worker in each.workers
        ],
    }


def _attempts(
    trial: TrialRecord, read_attempts: Callable[[int], list[AttemptRecord]]
) -> Sequence[AttemptRecord | TrialRecord]:
    """Return a record of each attempt of a trial.

    Most trials run once. The trial's own record then serves as the attempt's, which saves a query.
    """
    may_have_waited = trial.state in ("queued", "cancelled") or trial.is_stopped_by_model
    if trial.attempts == 1 and not may_have_waited:
        return [trial]
    if not trial.attempts:
        return []
    return read_attempts(trial.id)


def _end_of(attempt: AttemptRecord | TrialRecord) -> str:
    if isinstance(attempt, AttemptRecord) and attempt.cause == "suspended":
        return "suspended"
    return attempt.state


def _leaderboard_group(trial: TrialRecord) -> int:
    """Return 0 for a succeeded train trial, 1 for a succeeded search trial, and 2 for any other trial."""
    if trial.state != "succeeded" or trial.stage == "measure":
        return 2
    if trial.stage == "train":
        return 0
    return 1


def curves(values: Points, first: str, most: int | None = None) -> list[dict[str, Any]]:
    """Turn a trial's metrics by step into one learning curve for each metric, up to `most` curves.

    The metric named `first` comes first, and the others are sorted by name.
    """
    points = by_metric(values)
    lines = []
    for name in sorted(points, key=lambda name: (name != first, name))[:most]:
        kept = downsample(points[name], _CURVE_BUCKETS)
        heights = [value if math.isfinite(value) else None for _, value in kept]
        lines.append({"metric": name, "x": [step for step, _ in kept], "y": heights})
    return lines


def _milliseconds(time: datetime | None) -> int | None:
    if not time:
        return None
    return round(time.timestamp() * 1000)


def _truncate(text: str) -> str:
    if len(text) <= _TEXT_LENGTH:
        return text
    return f"{text[:_TEXT_LENGTH]}…"
