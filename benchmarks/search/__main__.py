"""`NASQ_TEST_DATA=FOLDER python -m benchmarks.search`, with the `benchmarks` extra installed."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # as in the coordinator

from collections.abc import Callable, Iterable
from multiprocessing import Pool
from pathlib import Path

import click
import numpy as np

from benchmarks.search import report, runs
from benchmarks.search.problems import HARD
from benchmarks.search.runs import Run
from benchmarks.search.tables import NB201, TABLES, table

SAMPLERS = ("bayes", "evolution", "reinforce", "random", "TPE", "TPE without repeats")
PARTS = ("tables", "two-stage", "hard", "cost")


@click.command()
@click.option("--seeds", type=click.IntRange(2), default=30, show_default=True)
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="A PNG of the tables' regrets.")
def main(seeds: int, parts: tuple[str, ...], plot: Path | None) -> None:
    for name in TABLES:
        table(name)  # once, before the processes fork

    def each(measure: Callable[[Run], object], problems: Iterable[str]) -> dict[str, report.ByProblem]:
        with Pool() as pool:
            return {
                sampler: {
                    name: np.array(pool.map(measure, [Run(sampler, name, seed) for seed in range(seeds)], 1))
                    for name in problems
                }
                for sampler in SAMPLERS
            }

    if "tables" in parts:
        report.print_tables(curves := each(runs.on_table, TABLES))
        if plot:
            report.plot(curves, plot)
    if "two-stage" in parts:
        report.print_regrets("Test regret", each(runs.two_stage, NB201), with_mean=True)
    if "hard" in parts:
        report.print_regrets("Regret", each(runs.on_hard, HARD), with_mean=False)
    if "cost" in parts:
        report.print_costs(
            {
                (name, trials): {
                    sampler: np.median(
                        [runs.cost(Run(sampler, name, seed), trials) for seed in range(repeats)]
                    )
                    for sampler in ("bayes", "evolution", "reinforce", "TPE")
                }
                for name in ("nb201_cifar10", "mixed", "limited")
                for trials, repeats in ((200, 5), (5000, 1))
            }
        )


main()
