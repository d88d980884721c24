"""Show a job's progress on stderr: as a live panel in a terminal or notebook, or else one line per change."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn, TransferSpeedColumn
from rich.progress_bar import ProgressBar
from rich.table import Table

from nasq._util.streams import lossy
from nasq._util.text import describe_duration, number
from nasq.display import text as display
from nasq.display.terminal import text
from nasq.model.records import JobSummary, TrialRecord

_ROWS = 12


@contextmanager
def progress_display(read_trials: Callable[..., list[TrialRecord]]) -> Iterator[Callable[[JobSummary], None]]:
    """Yield a function that shows a job, and its running trials from `read_trials`, which is `Job.trials`.

    If stderr cannot be written to, as when its terminal or pipe has gone away, the progress is dropped.
    """
    console = Console(file=lossy(sys.stderr, any_error=True))
    live = Live(console=console, auto_refresh=False, redirect_stdout=False)
    last: object = None

    def show(job: JobSummary) -> None:
        nonlocal last
        line = display.headline(job)
        if console.is_terminal or console.is_jupyter:
            live.start()
            live.update(_panel(job, line, read_trials(state="running", limit=_ROWS)), refresh=True)
        elif line != last:
            console.print(text(f"{line}; {display.timing(job)}"), soft_wrap=True)
        last = line

    try:
        yield show
    finally:
        live.stop()


class TransferDisplay(NamedTuple):
    """What `transfer_display` yields."""

    advance: Callable[[int], None]
    """Adds a number of bytes to the bar."""
    say: Callable[[str], None]
    """Prints a line."""


@contextmanager
def transfer_display(headline: str, total: int) -> Iterator[TransferDisplay]:
    """Print `headline`, and in a terminal or notebook show a bar for `total` bytes below it."""
    console = Console(file=lossy(sys.stderr, any_error=True))

    def say(line: str) -> None:
        console.print(text(line), soft_wrap=True)

    say(headline)
    if not (console.is_terminal or console.is_jupyter):
        yield TransferDisplay(lambda size: None, say)
        return
    columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        yield TransferDisplay(partial(bar.advance, bar.add_task("", total=total)), say)


def _panel(job: JobSummary, line: str, trials: list[TrialRecord]) -> Group:
    running = Table.grid(padding=(0, 2), expand=True)
    for _ in range(3):
        running.add_column(no_wrap=True)
    running.add_column(no_wrap=True, ratio=1, style="dim")
    for trial in trials:
        label = f"  {trial.stage} trial {trial.id}"
        if trial.round:
            label += f", round {trial.round}"
        running.add_row(
            label,
            describe_duration(trial.seconds),
            number(trial.value),
            text(display.architecture(trial.params)),
        )
    bar = ProgressBar(1, display.progress(job), width=60)
    return Group(text(line, "bold"), bar, text(display.timing(job), "dim"), "", running)
