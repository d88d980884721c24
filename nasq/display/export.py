"""Trials as rows and columns. Pure."""

import csv
import io
import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from nasq.errors import NasqError
from nasq.ledger.records import TrialRecord
from nasq.spec.values import flatten

if TYPE_CHECKING:
    import pandas

_FIELDS = (
    "id",
    "stage",
    "state",
    "value",
    "reason",
    "completion",
    "round",
    "search_trial",
    "attempts",
    "worker",
    "accelerator",
    "started_at",
    "ended_at",
)


def _rows(trials: Sequence[TrialRecord]) -> tuple[list[str], list[dict[str, Any]]]:
    """The columns, and each trial's cells: its fields, then `metrics.NAME`, then `params.PATH`."""
    found = [
        {name: getattr(trial, name) for name in _FIELDS}
        | {f"metrics.{name}": value for name, value in trial.metrics.items()}
        | {f"params.{path}": value for path, value in flatten(trial.params).items() if not _has_parts(value)}
        for trial in trials
    ]
    others = dict.fromkeys(name for row in found for name in row if name not in _FIELDS)
    return [*_FIELDS, *sorted(others, key=lambda name: name.partition(".")[0])], found


def as_csv(trials: Sequence[TrialRecord]) -> bytes:
    columns, found = _rows(trials)
    text = io.StringIO()
    # Text is always quoted, so that it stays whole where a semicolon is taken for the separator.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([columns, *([_cell(row.get(name)) for name in columns] for row in found)])
    whole = text.getvalue()
    return whole.encode("ascii" if whole.isascii() else "utf-8-sig", "replace")  # Excel needs the mark


def as_dataframe(trials: Sequence[TrialRecord]) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError:
        raise NasqError("to_dataframe needs pandas; install it with: pip install pandas") from None
    columns, found = _rows(trials)
    whole = dict.fromkeys(("completion", "round", "search_trial"), "Int64")
    times = dict.fromkeys(("started_at", "ended_at"), "datetime64[us, UTC]")
    return pandas.DataFrame(found, columns=columns).astype({"value": float, **whole, **times})


def _has_parts(value: Any) -> bool:
    return isinstance(value, dict | list) and bool(value)


def _cell(value: Any) -> Any:
    if isinstance(value, bool | dict | list):
        return json.dumps(value)
    if isinstance(value, str):  # a spreadsheet would run these as formulas
        return (
            f"'{value}" if value[:1] in ("\t", "\r") or value.lstrip()[:1] in ("=", "+", "-", "@") else value
        )
    if value == float("-inf"):
        return "'-inf"
    return value.isoformat() if hasattr(value, "isoformat") else value
