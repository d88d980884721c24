"""Render the pages, and find the static files that they load.

A page is fixed HTML, whose changing content comes from a `PageUpdate`. The first update is embedded in the
page, and a dashboard page then polls for more. An offline report has only the first update, and embeds its
scripts too.
"""

import json
import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nasq._util.text import describe_duration, number, without_escapes
from nasq.display import text as display
from nasq.display.verdict import mean_and_error
from nasq.model.records import TrialState
from nasq.spec.memory import describe_memory

_STATIC = Path(__file__).with_name("static")


def assets() -> dict[str, Path]:
    """Map the name of each static file to its path, including plotly.js from the plotly package."""
    plotly = find_spec("plotly")  # importing plotly is slow
    assert plotly and plotly.origin
    own = {path.name: path for path in _STATIC.iterdir()}
    return own | {"plotly.min.js": Path(plotly.origin).with_name("package_data") / "plotly.min.js"}


@dataclass(frozen=True)
class PageUpdate:
    """The changing content of a page."""

    markup: Mapping[str, str]
    """The inner HTML of elements, by their ids."""
    parts: str = "{}"
    """A JSON object of data for the page's script."""
    cursor: str = ""
    """The value that the page sends to get the next update."""
    final: bool = False
    """Whether the page can never change again, and so stops polling."""

    def as_json(self) -> str:
        """Encode the update as JSON that is also safe inside a `<script>` element."""
        rest = json.dumps({"markup": self.markup, "cursor": self.cursor, "final": self.final})
        return f'{rest[:-1]},"parts":{self.parts}}}'.replace("<", "\\u003c")


def _time_element(time: datetime | None) -> Markup:
    """Return an empty `<time>` element, which the page's script fills in the reader's time zone."""
    if time:
        return Markup('<time datetime="{}"></time>').format(time.isoformat())
    return Markup()


def _scalar(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value)


_templates = Environment(
    loader=PackageLoader("nasq.web"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "architecture": display.architecture,
    "duration": describe_duration,
    "gpu": display.gpu,
    "in_shell": shlex.quote,
    "in_url": lambda path: quote(os.fsencode(path)),
    "labels": display.labels,
    "memory": describe_memory,
    "numbered": enumerate,
    "number": number,
    "ownership": display.ownership,
    "mean_and_error": mean_and_error,
    "place": display.place,
    "plain": without_escapes,
    "prediction": display.prediction,
    "progress": display.progress,
    "savings": display.savings,
    "scalar": _scalar,
    "state": display.state,
    "tally": display.tally,
    "time": _time_element,
    "time_left": display.time_left,
    "troubles": display.troubles,
    "usage": display.usage,
    "worker_fault": display.worker_fault,
}
_templates.globals["commit"] = display.commit
_templates.globals["states"] = get_args(TrialState)
_templates.globals["inlined"] = lambda name: Markup(
    assets()[name].read_text("utf-8").replace("</script", "<\\/script")
)


def page(name: str, update: PageUpdate, **context: Any) -> bytes:
    """Render the template `NAME.html` as a whole page, with `update` embedded as its first content."""
    text = _templates.get_template(f"{name}.html").render(
        {"offline": False, **context}, first_update=Markup(update.as_json())
    )
    return text.encode(errors="replace")


def fragments(name: str, **context: Any) -> dict[str, str]:
    """Render each block of the template `NAME.live.html`. Return the HTML by the block's name."""
    template = _templates.get_template(f"{name}.live.html")
    scope = template.new_context(
        {"offline": False, "show": _templates.get_template("show.html").module, **context}
    )
    return {block: "".join(render(scope)) for block, render in template.blocks.items()}
