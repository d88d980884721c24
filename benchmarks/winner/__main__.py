"""`NASQ_TEST_DATA=FOLDER python -m benchmarks.winner simulated`, or `real`"""

import click

from benchmarks.winner import simulated as simulation


@click.group()
def main() -> None:
    pass


@main.command()
@click.option("--jobs", type=click.IntRange(1), default=1000, show_default=True, help="For each row.")
@click.option("--first-seed", type=int, default=0, show_default=True)
@click.option("--seeds", type=click.IntRange(2), default=5, show_default=True, help="A job's train.seeds.")
def simulated(jobs: int, first_seed: int, seeds: int) -> None:
    """Run the finalists' policy on jobs whose true means are known."""
    columns = ("Architectures", "Clear", "Clear, and no better", "Covers the true lead", "Trainings used")
    click.echo(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for name, shares in simulation.rows(jobs, first_seed, seeds, simulation.SEED_TABLES):
        click.echo(f"| {name} | {' | '.join(f'{share:.1%}' for share in shares)} |")


@main.command()
@click.option("--jobs", type=click.IntRange(1), default=10, show_default=True)
@click.option("--first-seed", type=int, default=0, show_default=True)
def real(jobs: int, first_seed: int) -> None:
    """Run real jobs, and train each winner with 20 further seeds. It needs scikit-learn."""
    from benchmarks.winner.real import BASELINE, over_further_seeds, results

    columns = ("Winner", "Reported loss", "Loss over further seeds", "Standard errors apart")
    click.echo(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for result in results(range(first_seed, first_seed + jobs)):
        means = (f"{mean:.4f} ± {stderr:.4f}" for mean, stderr in (result.reported, result.further))
        click.echo(f"| {result.verdict} | {' | '.join(means)} | {result.errors_apart:.1f} |")
    mean, stderr = over_further_seeds(BASELINE)
    click.echo(f"\nThe baseline over the further seeds: {mean:.4f} ± {stderr:.4f}")


main()
