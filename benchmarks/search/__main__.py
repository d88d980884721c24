"""`NASQ_TEST_DATA=FOLDER python -m benchmarks.search`, with the `benchmarks` extra installed."""

import os

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # as in the coordinator

from collections.abc import Callable, Iterable
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import click
import numpy as np

from benchmarks.search import baselines, fronts, measure, report, runs
from benchmarks.search.objective import THROUGH_OBJECTIVE
from benchmarks.search.problems import HARD, Problem, replayed
from benchmarks.search.runs import Run
from benchmarks.search.tables import NB201, TABLES, table

SAMPLERS = ("bayes", "evolution", "reinforce", "random", "TPE", "TPE without repeats", "GPSampler")
PARTS = ("tables", "two-stage", "hard", "cost", "fronts", "measure", "objective", *baselines.CASES)


@click.command()
@click.option("--seeds", type=click.IntRange(2), default=30, show_default=True)
@click.option(
    "--gp-seeds", type=click.IntRange(2), default=3, show_default=True, help="For GPSampler, which is slow."
)
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
@click.option(
    "--sampler",
    "chosen",
    type=click.Choice([*SAMPLERS, "NSGA-II", THROUGH_OBJECTIVE]),
    multiple=True,
    help="By default, all.",
)
@click.option("--plot", type=click.Path(dir_okay=False, path_type=Path), help="A PNG of the tables' regrets.")
def main(
    seeds: int, gp_seeds: int, parts: tuple[str, ...], chosen: tuple[str, ...], plot: Path | None
) -> None:
    for name in TABLES:
        table(name)  # once, before the processes fork

    def each(
        figures: Callable[[Run], object], problems: Iterable[str], samplers: Iterable[str] = SAMPLERS
    ) -> dict[str, report.ByProblem]:
        found = {}
        with Pool() as pool:
            for sampler in (
                each for each in samplers if not chosen or each.removesuffix(measure.STAGE) in chosen
            ):
                count = gp_seeds if sampler == "GPSampler" else seeds
                todo = {
                    n: pool.map_async(figures, [Run(sampler, n, seed) for seed in range(count)], 1)
                    for n in problems
                }
                found[sampler] = {name: np.array(result.get()) for name, result in todo.items()}
        return found

    if "tables" in parts:
        report.print_tables(curves := each(runs.on_table, TABLES))
        if plot:
            report.plot(curves, plot)
    if "two-stage" in parts:
        report.print_regrets("Test regret", each(runs.two_stage, NB201), with_mean=True)
    if "hard" in parts:
        report.print_regrets(
            "Regret", each(runs.on_hard, HARD, [*SAMPLERS, THROUGH_OBJECTIVE]), with_mean=False
        )
    if "objective" in parts:
        samplers = (THROUGH_OBJECTIVE, "bayes", "TPE")
        report.print_regrets("Regret at 50", each(runs.at_first_budget, NB201, samplers), with_mean=True)
    if "cost" in parts:
        samplers = ("bayes", "evolution", "reinforce", "TPE")
        report.print_costs(
            {
                (name, trials): {sampler: _cost(sampler, name, trials, repeats) for sampler in samplers}
                for name in ("nb201_cifar10", "mixed", "limited")
                for trials, repeats in ((200, 5), (5000, 1))
            },
            rival="TPE",
        )
    if "fronts" in parts:
        for problems in (fronts.PAIRS, fronts.TRIPLES):
            list(map(fronts.reference, problems))
            report.print_fronts(each(fronts.missing_hypervolume, problems, [*SAMPLERS, "NSGA-II"]))
        report.print_costs(
            {
                (name, 100): {sampler: _cost(sampler, name, 100, 3) for sampler in ("bayes", "GPSampler")}
                for name in (fronts.PAIRS[0], fronts.TRIPLES[0])
            },
            rival="GPSampler",
        )
    if "measure" in parts:
        list(map(measure.problem, measure.PROBLEMS))
        report.print_limits(
            each(
                measure.under_the_limit,
                measure.PROBLEMS,
                [f"bayes{measure.STAGE}", "bayes", "TPE without repeats"],
            )
        )
    for part, case in baselines.CASES.items():
        if part in parts:
            by_family = {
                family: each(partial(baselines.regrets, case), names, ("bayes", "evolution", "reinforce"))
                for family, names in baselines.FAMILIES.items()
            }
            report.print_baselines(case.title, by_family)


def _cost(sampler: str, name: str, trials: int, repeats: int) -> float:
    def problem(seed: int) -> Problem:
        return (
            HARD[name](seed) if name in HARD else replayed(name) if name in TABLES else fronts.problem(name)
        )

    return float(
        np.median([runs.cost(Run(sampler, name, seed), problem(seed), trials) for seed in range(repeats)])
    )


main()
