"""`sudo python -m benchmarks.cost.real`, on Linux, with the `benchmarks` extra installed.

It also needs redis-server, and Fashion-MNIST as Debian's package `dataset-fashion-mnist` or in FASHION_MNIST.
"""

import shutil
import tempfile
from itertools import product
from pathlib import Path

import click

from benchmarks.cost.real import report
from benchmarks.cost.real.results import Result
from benchmarks.cost.real.search import search


@click.command()
@click.option("--runs", type=click.IntRange(1), default=5, show_default=True)
@click.option("--cpu-seconds", "budget", type=click.IntRange(1), default=240, show_default=True)
@click.option(
    "--tuner",
    "tuners",
    type=click.Choice(report.TUNERS),
    multiple=True,
    help="Run only these. By default, all.",
)
@click.option(
    "--results",
    type=click.Path(file_okay=False, path_type=Path),
    default=Path(__file__).with_name("kept"),
    help="Where results are kept. By default, benchmarks/cost/real/kept.",
)
@click.option("--keep-files", is_flag=True, help="Leave each search's folder, with its logs.")
@click.option("--report-only", is_flag=True, help="Make no runs.")
@click.option(
    "--plot", type=click.Path(dir_okay=False, path_type=Path), help="A PNG of accuracy by CPU time."
)
def main(
    runs: int,
    budget: int,
    tuners: tuple[str, ...],
    results: Path,
    keep_files: bool,
    report_only: bool,
    plot: Path | None,
) -> None:
    """Make the searches that have no result yet, and compare nasq with each rival."""
    results.mkdir(parents=True, exist_ok=True)
    for seed, tuner in product(range(runs), tuners or report.TUNERS):
        path = results / f"{tuner}-{budget}s-{seed}.json"
        if report_only or path.exists():
            continue
        folder = Path(tempfile.mkdtemp(prefix="nasq-"))
        click.echo(f"{tuner}, seed {seed}, in {folder}", err=True)
        search(tuner, seed, budget, folder).save(path)
        if not keep_files:
            shutil.rmtree(folder, ignore_errors=True)
    by_tuner = {}
    for tuner in report.TUNERS:
        paths = sorted(results.glob(f"{tuner}-{budget}s-*.json"))
        if paths:
            by_tuner[tuner] = [Result.load(path) for path in paths]
    report.print_report(by_tuner, budget)
    if plot:
        report.plot(by_tuner, budget, plot)


main()
