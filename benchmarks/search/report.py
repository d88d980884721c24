"""The figures as Markdown tables, and the plot. Standard errors are over seeds."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from benchmarks.search import baselines, fronts
from benchmarks.search.runs import BUDGETS, trials_to_the_top
from benchmarks.search.tables import table

ByProblem = dict[str, np.ndarray]
"""Each array has a row for each seed."""


def _mean(by_seed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return by_seed.mean(axis=0), by_seed.std(axis=0, ddof=1) / np.sqrt(len(by_seed))


def _shown(by_seed: np.ndarray, digits: int = 2) -> str:
    if np.isnan(by_seed).any():
        return "not run"
    return " ± ".join(f"{number:.{digits}f}" for number in _mean(by_seed))


def _print(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(row), "|")
    print(flush=True)


def _relative(curves: ByProblem, budgets: list[int]) -> np.ndarray:
    """By seed and budget: the regret over random search's expected regret, as a mean over the tables."""
    columns = np.array(budgets) - 1
    ratios = [
        each[:, columns] / [table(name).random_regret(n) for n in budgets] for name, each in curves.items()
    ]
    return np.mean(ratios, axis=0)


def print_tables(results: dict[str, ByProblem]) -> None:
    rows = []
    for sampler, curves in results.items():
        needed = trials_to_the_top(curves)
        regrets = [_shown(column, 3) for column in _relative(curves, list(BUDGETS)).T]
        trials = (~np.isnan(next(iter(curves.values()))[0])).sum()
        rows.append([sampler, *regrets, f"{needed:g}" if np.isfinite(needed) else f"over {trials}"])
    _print(["Relative regret", *(f"{n} trials" for n in BUDGETS), "Median trials to the top 0.1%"], rows)


def print_regrets(title: str, results: dict[str, ByProblem], *, with_mean: bool) -> None:
    rows = []
    for sampler, regrets in results.items():
        columns = [*regrets.values(), *([np.mean([*regrets.values()], axis=0)] if with_mean else [])]
        rows.append([sampler, *map(_shown, columns)])
    _print([title, *regrets, *(["mean"] if with_mean else [])], rows)


def print_costs(costs: dict[tuple[str, int], dict[str, float]], rival: str) -> None:
    rows = [
        [f"{problem}, {trials:,} trials", *(f"{ms:.1f} ({ms / each[rival]:.2f})" for ms in each.values())]
        for (problem, trials), each in costs.items()
    ]
    _print([f"CPU ms for a suggestion (ratio to {rival})", *next(iter(costs.values()))], rows)


def print_fronts(results: dict[str, ByProblem]) -> None:
    rows = [
        [sampler, *(_shown(column, 3) for column in np.mean([*missing.values()], axis=0).T)]
        for sampler, missing in results.items()
    ]
    _print(["Missing hypervolume", *(f"{n} trials" for n in fronts.BUDGETS)], rows)


def print_limits(results: dict[str, ByProblem]) -> None:
    rows = []
    for sampler, figures in results.items():
        regret, early, late, tried = np.mean([*figures.values()], axis=0).T
        each = ", ".join(f"{by_seed[:, 0].mean():.2f}" for by_seed in figures.values())
        rows.append(
            [
                sampler,
                _shown(regret),
                each,
                f"{tried.mean():.0f}",
                f"{early.mean():.0%}",
                f"{late.mean():.0%}",
            ]
        )
    _print(["", "Regret", "On each", "Architectures tried", "Too slow, first quarter", "Last quarter"], rows)


def print_baselines(title: str, results: dict[str, dict[str, ByProblem]]) -> None:
    rows = []
    for family, by_sampler in results.items():
        for sampler, regrets in by_sampler.items():
            without, first, prior = np.mean([*regrets.values()], axis=0).T
            means = [_shown(each, 3) for each in (without, first, prior)]
            ratios = ["{:.2f} ± {:.2f}".format(*baselines.ratio(each, without)) for each in (first, prior)]
            rows.append([f"{family}, {sampler}", *means, *ratios])
    _print([title, "No baseline", "First trial only", "Prior", "First trial / none", "Prior / none"], rows)


def plot(results: dict[str, ByProblem], path: Path) -> None:
    figure, budgets = Figure(figsize=(7, 4), layout="constrained"), list(range(10, BUDGETS[-1] + 1, 5))
    axes = figure.subplots()
    for sampler, curves in results.items():
        mean, error = _mean(_relative(curves, budgets))
        axes.plot(budgets, mean, label=sampler, linewidth=2.5 if sampler == "bayes" else 1.2)
        axes.fill_between(budgets, mean - error, mean + error, alpha=0.2, linewidth=0)
    axes.set(xlabel="Trials", ylabel="Regret relative to random search", ylim=(0, None), xlim=(0, None))
    axes.set_title("Six NAS tables, 8 trials in flight; bands are one standard error", fontsize=10)
    figure.legend(loc="outside right center", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
