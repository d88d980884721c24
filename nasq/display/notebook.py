"""A job as a table in a notebook. Pure."""

from html import escape

from nasq.display import text as display
from nasq.ledger.records import JobSummary, TrialRecord


def as_html(job: JobSummary, metric: str, leaders: list[TrialRecord]) -> str:
    def row(tag: str, *cells: object) -> str:
        # A notebook would set whatever is between two dollar signs as a formula.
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
