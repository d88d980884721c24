"""Print styled text and tables on stdout."""

import sys

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from nasq.display.text import printable

_STATE_STYLES = {
    "succeeded": "green",
    "running": "cyan",
    "paused": "yellow",
    "failed": "red",
    "infeasible": "yellow",
    "cancelled": "dim",
}


def text(value: object, style: str = "") -> Text:
    """Convert a value to one line of text in which markup and escape sequences have no effect."""
    return Text(printable(value), style)


def coloured_state(name: str) -> Text:
    return text(name, _STATE_STYLES.get(name, ""))


def new_table(*headers: str) -> Table:
    columns = (Column(text(header), overflow="fold") for header in headers)
    return Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)


def print_parts(*parts: Text | Table) -> None:
    console = Console(width=None if sys.stdout.isatty() else 200, markup=False, emoji=False)
    with console.capture() as printed:
        for part in parts:
            console.print(part)
    click.echo("\n".join(line.rstrip() for line in printed.get().splitlines()))
