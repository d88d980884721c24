"""Render a job as HTML for a notebook."""

from html import escape

from nasq.display import text as display
from nasq.ledger.records import JobSummary, TrialRecord


def as_html(job: JobSummary, metric: str, leaders: list[TrialRecord]) -> str:
    """Render a job's headline and a table of its leaders. `metric` heads the column of values."""

    def row(tag: str, *cells: object) -> str:
        # Without these classes, MathJax renders any text between two dollar signs as a formula.
        left = 'style="text-align: left" class="tex2jax_ignore mathjax_ignore"'
        return "<tr>" + "".join(f"<{tag} {left}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    rows = (
        row("td", t.id, display.stage(t), display.number(t.value), display.architecture(t.params))
        for t in leaders
    )
    return (
        f'<p class="tex2jax_ignore mathjax_ignore">{escape(display.headline(job))}</p><table>'
        f"<thead>{row('th', 'trial', 'stage', metric, 'architecture')}</thead>"
        f"<tbody>{''.join(rows)}</tbody></table>"
    )
