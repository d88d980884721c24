"""Export trials as CSV, as a pandas data frame, or as HTML for a notebook."""

import csv
import io
import json
from collections.abc import Collection, Sequence
from html import escape
from typing import TYPE_CHECKING, Any

from nasq._util.text import number
from nasq.display import text as display
from nasq.display.verdict import verdict_sentence
from nasq.errors import NasqError
from nasq.model.records import Finalist, JobSummary, TrialRecord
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
    "seconds",
    "peak_gpu_memory",
    "step",
    "version",
    "baseline",
    "replicate",
)


def _columns_and_rows(
    trials: Sequence[TrialRecord], front: Collection[int] | None
) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the column names, and one row for each trial.

    The columns are the trial's own fields, then `metrics.NAME`, then `params.PATH` for each parameter of the
    architecture, then `attributes.NAME`. With the ids of the trials on a Pareto `front`, `on_front`
    comes after its own fields.
    """
    rows = []
    for trial in trials:
        row = {name: getattr(trial, name) for name in _FIELDS}
        if front is not None:
            row["on_front"] = trial.id in front
        row |= {f"metrics.{name}": value for name, value in trial.metrics.items()}
        row |= {f"attributes.{name}": value for name, value in trial.attributes.items()}
        row |= {f"params.{path}": value for path, value in leaves(trial.params).items()}
        rows.append(row)
    own = list(_FIELDS)
    if front is not None:
        own.append("on_front")
    others = dict.fromkeys(name for row in rows for name in row if name not in own)
    groups = ("metrics", "params", "attributes")
    return [*own, *sorted(others, key=lambda name: groups.index(name.partition(".")[0]))], rows


def as_csv(trials: Sequence[TrialRecord], front: Collection[int] | None = None) -> bytes:
    """Encode trials as CSV in UTF-8, with a byte-order mark unless the text is all ASCII."""
    columns, rows = _columns_and_rows(trials, front)
    text = io.StringIO()
    # Text is always quoted, so that spreadsheets that split on semicolons keep it in one cell.
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([columns, *([_cell(row.get(name)) for name in columns] for row in rows)])
    whole = text.getvalue()
    if whole.isascii():
        return whole.encode("ascii")
    return whole.encode("utf-8-sig", "replace")  # Excel needs the BOM


def as_dataframe(trials: Sequence[TrialRecord], front: Collection[int] | None = None) -> "pandas.DataFrame":
    try:
        import pandas
    except ImportError:
        raise NasqError("to_dataframe needs pandas; install it with: pip install pandas") from None
    columns, rows = _columns_and_rows(trials, front)
    integers = dict.fromkeys(("completion", "round", "search_trial", "peak_gpu_memory", "version"), "Int64")
    times = dict.fromkeys(("started_at", "ended_at"), "datetime64[us, UTC]")
    return pandas.DataFrame(rows, columns=columns).astype(
        {"value": float, "step": float, **integers, **times}
    )


def as_html(job: JobSummary, metric: str, leaders: list[TrialRecord], finalists: list[Finalist]) -> str:
    """Render a job's one-line summary, its verdict and a table of its best trials, `leaders`, as HTML.

    `metric` is the heading of the column that shows the trials' values.
    """

    def row(tag: str, *cells: object) -> str:
        # Without these classes, MathJax renders any text between two dollar signs as a formula.
        left = 'style="text-align: left" class="tex2jax_ignore mathjax_ignore"'
        return "<tr>" + "".join(f"<{tag} {left}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    rows = (
        row("td", t.id, display.stage(t), number(t.value), display.architecture(t.params)) for t in leaders
    )
    lines = filter(None, [display.headline(job), verdict_sentence(job, finalists, metric)])
    paragraphs = "".join(f'<p class="tex2jax_ignore mathjax_ignore">{escape(line)}</p>' for line in lines)
    return (
        f"{paragraphs}<table><thead>{row('th', 'trial', 'stage', metric, 'architecture')}</thead>"
        f"<tbody>{''.join(rows)}</tbody></table>"
    )


def leaves(params: dict[str, Any]) -> dict[str, Any]:
    """Return the parameters of an architecture by path, without the lists and dicts that hold others."""
    return {
        path: each for path, each in flatten(params).items() if not (isinstance(each, dict | list) and each)
    }


def _cell(value: Any) -> Any:
    """Convert a value for a CSV cell. Text that looks like a formula gets a `'` in front."""
    if isinstance(value, bool | dict | list):
        return json.dumps(value)
    if isinstance(value, str):  # a spreadsheet would run these as formulas
        if value[:1] in ("\t", "\r") or value.lstrip()[:1] in ("=", "+", "-", "@"):
            return f"'{value}"
        return value
    if value == float("-inf"):
        return "'-inf"
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value
