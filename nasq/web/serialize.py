"""Records as the plain values that the pages' scripts draw. Pure."""

import math
from collections import defaultdict
from datetime import datetime
from typing import Any

from nasq.display import text as display
from nasq.ledger.records import TrialRecord, attempts_of

_Point = tuple[int, float]

_CURVE_STRETCHES = 150
_TEXT_LENGTH = 300


def has_settled(trial: TrialRecord) -> bool:
    """A cancelled trial runs again if its job is resumed."""
    return trial.state not in ("queued", "running", "cancelled")


def row(trial: TrialRecord) -> dict[str, Any]:
    """Times are milliseconds. A span is one rank's attempt: its worker, start, end and outcome."""
    return {
        "id": trial.id,
        "stage": trial.stage,
        "state": trial.state,
        "value": trial.value,
        "metrics": [[name, value] for name, value in trial.metrics.items() if math.isfinite(value)],
        "completion": trial.completion,
        "source": trial.search_trial,
        "ended": _milliseconds(trial.ended_at),
        "architecture": _short(display.architecture(trial.params)),
        "reason": trial.reason and _short(trial.reason),
        "spans": [
            [worker, _milliseconds(each.started_at), _milliseconds(each.ended_at), each.state]
            for each in attempts_of(trial)
            for worker in each.workers
        ],
    }


def curves(steps: dict[int, dict[str, float]], first: str, most: int | None = None) -> list[dict[str, Any]]:
    """A line for each metric: `first`, and then the others by name."""
    points: dict[str, list[_Point]] = defaultdict(list)
    for step, values in steps.items():
        for name, value in values.items():
            points[name].append((step, value))
    lines = []
    for name in sorted(points, key=lambda name: (name != first, name))[:most]:
        kept = _outline(points[name])
        heights = [value if math.isfinite(value) else None for _, value in kept]
        lines.append({"metric": name, "x": [step for step, _ in kept], "y": heights})
    return lines


def _outline(curve: list[_Point]) -> list[_Point]:
    """Its ends, and of each stretch the extremes and a gap, so that no spike or NaN is hidden."""
    kept, size = dict([curve[0], curve[-1]]), math.ceil(len(curve) / _CURVE_STRETCHES)
    for start in range(0, len(curve), size):
        stretch = curve[start : start + size]
        finite = sorted((point for point in stretch if math.isfinite(point[1])), key=lambda point: point[1])
        gaps = [point for point in stretch if not math.isfinite(point[1])]
        kept.update(finite[:1] + finite[-1:] + gaps[:1])
    return sorted(kept.items())


def _milliseconds(time: datetime | None) -> int | None:
    return round(time.timestamp() * 1000) if time else None


def _short(text: str) -> str:
    return text if len(text) <= _TEXT_LENGTH else f"{text[:_TEXT_LENGTH]}…"
