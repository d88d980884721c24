"""Show a job's progress on stderr: as a live panel in a terminal or notebook, or else one line per change."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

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


@contextmanager
def transfer_display(headline: str, total: int) -> Iterator[Callable[[int], None]]:
    """Print `headline`, and yield a function that adds bytes to a bar, which only a terminal shows."""
    console = Console(file=lossy(sys.stderr, any_error=True))
    console.print(text(headline), soft_wrap=True)
    if not (console.is_terminal or console.is_jupyter):
        yield lambda size: None
        return
    columns = (BarColumn(), DownloadColumn(), TransferSpeedColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("", total=total)
        yield lambda size: bar.advance(task, size)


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
