"""`NASQ_TEST_DATA=FOLDER python -m benchmarks.budgets`"""

from statistics import fmean, quantiles

import click

from benchmarks.budgets.scenarios import KINDS, scenario
from benchmarks.budgets.simulation import Simulation, Trial
from nasq.policies.finalists import compare

_COLUMNS = (
    "Budget",
    "Within it",
    "Leader trained",
    "Top N trained",
    "Any model",
    "Verdict",
    "Stopped at the limit",
    "Used, median",
    "Used, 10th percentile",
)


def _is_trained(trial: Trial) -> bool:
    return trial.child is not None and trial.child.state == "succeeded"


def _measure(kind: str, seed: int) -> tuple[float, ...]:
    """Run one job. Return the share of its budget that it used, then its values for the other columns."""
    job = Simulation(scenario(kind, seed)).run()
    return (
        job.used(),
        job.used() <= 1,
        any(map(_is_trained, job.top[:1])),
        sum(map(_is_trained, job.top)) / job.scenario.top,
        any(map(_is_trained, job.trials)),
        compare(job.finalists()) is not None,
        job.hit_limit,
    )


@click.command()
@click.option("--jobs", type=click.IntRange(2), default=200, show_default=True, help="For each kind.")
@click.option("--first-seed", type=int, default=0, show_default=True)
@click.option("--kind", "kinds", type=click.Choice(KINDS), multiple=True, default=KINDS)
def main(jobs: int, first_seed: int, kinds: tuple[str, ...]) -> None:
    click.echo(f"| {' | '.join(_COLUMNS)} |\n{'|---' * len(_COLUMNS)}|")
    for kind in kinds:
        seeds = range(first_seed, first_seed + jobs)
        used, *outcomes = zip(*(_measure(kind, seed) for seed in seeds), strict=True)
        deciles = quantiles(used, n=10)
        shares = [*map(fmean, outcomes), deciles[4], deciles[0]]
        click.echo(f"| {kind} | {' | '.join(f'{share:.1%}' for share in shares)} |")


main()
