"""Rendering pages, and the files that they load.

A page is a frame, and news that fills it: markup for elements by their ids, and parts for its script.
The dashboard sends news over and over. A report holds the first, and its scripts too.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any, get_args
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from nasq.display import text as display
from nasq.ledger.records import TrialState

_STATIC = Path(__file__).with_name("static")


def assets() -> dict[str, Path]:
    plotly = find_spec("plotly")  # importing it takes long
    assert plotly and plotly.origin
    own = {path.name: path for path in _STATIC.iterdir()}
    return own | {"plotly.min.js": Path(plotly.origin).with_name("package_data") / "plotly.min.js"}


@dataclass(frozen=True)
class PageUpdate:
    markup: Mapping[str, str]
    parts: str = "{}"
    cursor: str = ""
    final: bool = False
    """Nothing can follow it."""

    def as_json(self) -> str:
        """Also safe inside a script element."""
        rest = json.dumps({"markup": self.markup, "cursor": self.cursor, "final": self.final})
        return f'{rest[:-1]},"parts":{self.parts}}}'.replace("<", "\\u003c")


def _time(time: datetime | None) -> Markup:
    """The page fills it in, in the reader's time zone."""
    return Markup('<time datetime="{}"></time>').format(time.isoformat()) if time else Markup()


def _size(count: float) -> str:
    for unit in ("bytes", "kB", "MB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} GB"


def _scalar(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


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
    "in_url": lambda path: quote(os.fsencode(path)),
    "numbered": enumerate,
    "number": display.number,
    "scalar": _scalar,
    "size": _size,
    "tally": display.tally,
    "time": _time,
    "troubles": display.troubles,
}
_templates.globals["states"] = get_args(TrialState)
_templates.globals["inlined"] = lambda name: Markup(
    assets()[name].read_text("utf-8").replace("</script", "<\\/script")
)


def page(name: str, news: PageUpdate, **context: Any) -> bytes:
    text = _templates.get_template(f"{name}.html").render(
        {"offline": False, **context}, news=Markup(news.as_json())
    )
    return text.encode(errors="replace")


def fragments(name: str, **context: Any) -> dict[str, str]:
    """Each block of a template, by its name."""
    template = _templates.get_template(f"{name}.live.html")
    scope = template.new_context(
        {"offline": False, "show": _templates.get_template("show.html").module, **context}
    )
    return {block: "".join(render(scope)) for block, render in template.blocks.items()}
