"""`NASQ_TEST_DATA=FOLDER python -m benchmarks.cost`, with the `benchmarks` extra installed."""

from pathlib import Path

import click

from benchmarks.cost import campaign, store
from benchmarks.cost.methods import METHODS, problem_named
from benchmarks.cost.problems import FOR_TUNING, SET_ASIDE, TABLES
from benchmarks.cost.report import Report
from benchmarks.cost.surrogate import SURROGATES_FOR_TUNING, SURROGATES_SET_ASIDE, TASKS

_FOLDER = click.Path(file_okay=False, resolve_path=True, path_type=Path)


def _default_problems(tuning: bool, surrogates: bool) -> tuple[str, ...]:
    if tuning and surrogates:
        return SURROGATES_FOR_TUNING
    if tuning:
        return FOR_TUNING
    if surrogates:
        return SURROGATES_SET_ASIDE
    return SET_ASIDE


@click.command()
@click.option(
    "--method", "methods", type=click.Choice(METHODS), multiple=True, help="Run only these. By default, all."
)
@click.option("--tuning", is_flag=True, help="Use the problems that are not set aside.")
@click.option("--surrogates", is_flag=True, help="Use the continuous problems in place of the tables.")
@click.option("--problem", "problems", type=click.Choice([*TABLES, *TASKS]), multiple=True, metavar="NAME")
@click.option("--seeds", type=click.IntRange(1), help="By default 20, and 3 for a slow rival.")
@click.option("--workers", type=click.IntRange(1), multiple=True, help="By default 4 and 8, and 8 if slow.")
@click.option(
    "--budget", type=click.IntRange(1), help="In mean full trainings. By default 96, and 48 if slow."
)
@click.option(
    "--traces",
    type=_FOLDER,
    default=Path(__file__).with_name("traces"),
    help="Where traces are kept. By default, benchmarks/cost/traces.",
)
@click.option(
    "--environments",
    type=_FOLDER,
    default=campaign.ROOT / ".tools" / "cost",
    help="Where Syne Tune's two environments are made. By default, .tools/cost.",
)
@click.option("--report-only", is_flag=True, help="Make no runs.")
@click.option("--every-case", is_flag=True, help="Also list each rival's quality and cost on each problem.")
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="A PNG of rank against cost.")
def main(
    methods: tuple[str, ...],
    tuning: bool,
    surrogates: bool,
    problems: tuple[str, ...],
    seeds: int | None,
    workers: tuple[int, ...],
    budget: int | None,
    traces: Path,
    environments: Path,
    report_only: bool,
    every_case: bool,
    plot: Path | None,
) -> None:
    """Make the runs that have no trace yet, and compare nasq with each rival.

    To make a method's runs again, delete its file of traces.
    """
    problems = problems or _default_problems(tuning, surrogates)
    given = {"seeds": seeds, "workers": workers, "budget": budget}
    changes = {name: value for name, value in given.items() if value}
    plans = {name: METHODS[name].plan._replace(**changes) for name in methods or METHODS}
    if not report_only:
        campaign.complete(plans, problems, traces, environments)
    kept = {name: store.load(traces / f"{name}.txt") for name in METHODS}
    report = Report(kept, {name: problem_named(name).worst_rank for name in problems})
    report.print(every_case)
    if plot:
        report.plot(plot)


main()
