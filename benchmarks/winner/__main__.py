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


main()
