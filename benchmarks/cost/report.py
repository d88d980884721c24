"""The comparison, as Markdown tables and a picture."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks.cost import figures
from benchmarks.cost.figures import BUDGETS, MISS_FACTOR, SIGNIFICANCE, Case
from benchmarks.cost.methods import FULL, METHODS, OWN, SHORT
from benchmarks.cost.store import Traces

_COSTS = (16, 24, 32, 48, 96)
_WORKERS = SHORT.workers[0]
"""The number of workers with which every method has run."""


def print_table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print("| " + " | ".join(heading) + " |")
    print("|" + "---|" * len(heading))
    for row in rows:
        print("| " + " | ".join(row) + " |")
    print()


def _ratio(compared: Sequence[Case]) -> str:
    if not compared:
        return ""
    return f"{figures.cost_ratio(compared):.2f}"


class Report:
    """Of the methods in `traces`, on the problems in `worst_ranks`."""

    def __init__(self, traces: Mapping[str, Traces], worst_ranks: Mapping[str, float]) -> None:
        self._traces, self._worst_ranks = traces, worst_ranks

    def print(self, every_case: bool) -> None:
        self._print_qualities()
        for own in OWN:
            by_rival = self._cases(own)
            if not by_rival:
                continue
            self._print_ratios(own, by_rival)
            self._print_problems(by_rival)
            if every_case:
                self._print_cases(by_rival)
            self._print_against_full_length(own)

    def _cases(self, own: str) -> dict[str, list[Case]]:
        by_rival = {}
        for name, rival in self._traces.items():
            compared = figures.cases(self._traces[own], rival, self._worst_ranks)
            if compared and name not in OWN:
                by_rival[name] = compared
        return by_rival

    def _qualities(self, name: str, costs: Sequence[float], budget: int) -> list[float]:
        """Return the geometric mean over the problems at each cost, or nothing if one has no runs."""
        runs = {problem: self._traces[name].runs(problem, _WORKERS, budget) for problem in self._worst_ranks}
        if not all(runs.values()):
            return []
        return [
            geometric_mean(
                figures.quality(runs[problem], cost, worst) for problem, worst in self._worst_ranks.items()
            )
            for cost in costs
        ]

    def _print_qualities(self) -> None:
        print(f"## Rank by cost, with {_WORKERS} workers\n")
        print(f"The geometric mean over the seeds and {len(self._worst_ranks)} problems. Lower is better.\n")
        rows = []
        for name, traces in self._traces.items():
            if not traces.records:
                continue
            counts = [len(traces.runs(problem, _WORKERS, BUDGETS[0])) for problem in self._worst_ranks]
            seeds = " to ".join(map(str, sorted({min(counts), max(counts)})))
            ranks = ["".join(f"{each:.1f}" for each in self._qualities(name, [c], c)) for c in _COSTS]
            rows.append([METHODS[name].title, traces.version, seeds, *ranks])
        print_table(["Method", "Library", "Seeds", *(f"Cost {cost}" for cost in _COSTS)], rows)

    def _print_ratios(self, own: str, by_rival: Mapping[str, list[Case]]) -> None:
        print(f"## {METHODS[own].title}: the cost of each rival's final quality\n")
        print(
            "nasq's cost over the cost at which the rival first has that quality, as a geometric mean. "
            f"Where nasq never has it, its cost counts as {MISS_FACTOR} times the budget of its runs. "
            "The last column divides by the rival's whole budget instead.\n"
        )
        settings = [(workers, budget) for workers in FULL.workers for budget in BUDGETS]
        rows = []
        for name, compared in by_rival.items():
            parts = [_ratio([c for c in compared if (c.workers, c.budget) == each]) for each in settings]
            missed = f"{sum(case.is_missed for case in compared)} of {len(compared)}"
            of_budget = geometric_mean(case.cost / case.budget for case in compared)
            rows.append([METHODS[name].title, f"**{_ratio(compared)}**", *parts, missed, f"{of_budget:.2f}"])
        columns = [f"{workers} workers, budget {budget}" for workers, budget in settings]
        print_table(["Rival", "All", *columns, "Never reached", "Of the budget"], rows)

    def _print_problems(self, by_rival: Mapping[str, list[Case]]) -> None:
        rows = [
            [problem, *(_ratio([c for c in each if c.problem == problem]) for each in by_rival.values())]
            for problem in self._worst_ranks
        ]
        print_table(["Problem", *(METHODS[name].title for name in by_rival)], rows)

    def _print_cases(self, by_rival: Mapping[str, list[Case]]) -> None:
        rows = []
        for name, compared in by_rival.items():
            for case in compared:
                cost = f"{case.cost:.1f}"
                if case.is_missed:
                    cost = "never"
                setting = [METHODS[name].title, case.problem, str(case.workers), str(case.budget)]
                rows.append([*setting, f"{case.rival_quality:.2f}", f"{case.rival_cost:.1f}", cost])
        print_table(["Rival", "Problem", "Workers", "Budget", "Its rank", "Its cost", "nasq's cost"], rows)

    def _print_against_full_length(self, own: str) -> None:
        tested = figures.differences(self._traces[own], self._traces["bayes"], self._worst_ranks)
        worse = [each for each in tested if each.p_value < SIGNIFICANCE]
        print(
            f"It ends clearly worse than `bayes` at full length in {len(worse)} of {len(tested)} cases: by a "
            f"one-sided Mann-Whitney U test over the seeds, at p < {SIGNIFICANCE} in each case alone.\n"
        )
        rows = [
            [problem, str(workers), str(budget), f"{quality:.2f}", f"{rival_quality:.2f}", f"{p_value:.3f}"]
            for problem, workers, budget, quality, rival_quality, p_value in worse
        ]
        if rows:
            print_table(["Problem", "Workers", "Budget", "nasq's rank", "`bayes`'s rank", "p"], rows)

    def plot(self, path: Path) -> None:
        from matplotlib.figure import Figure
        from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

        figure = Figure(figsize=(8, 4.2), layout="constrained")
        axes = figure.subplots()
        costs = np.linspace(0, SHORT.budget, 2 * SHORT.budget + 1)
        curves = {name: self._qualities(name, costs, SHORT.budget) for name in self._traces}
        styles = {OWN[0]: {"color": "black", "linewidth": 3}, OWN[1]: {"color": "black", "linestyle": "--"}}
        for name in sorted(filter(curves.get, curves), key=lambda name: -curves[name][-1]):
            style = styles.get(name, {"color": f"C{list(METHODS).index(name) - len(OWN)}", "linewidth": 1.3})
            axes.plot(costs, curves[name], label=METHODS[name].title.replace("`", ""), **style)
        axes.set(xlabel="Cost, in full trainings", ylabel="Rank of the best model (lower is better)")
        axes.set(yscale="log", xlim=(0, SHORT.budget), ylim=(1, None), xticks=range(0, SHORT.budget + 1, 8))
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.yaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
        axes.set_title(
            f"Geometric mean of {len(self._worst_ranks)} problems, {_WORKERS} workers", fontsize=10
        )
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)
        figure.legend(loc="outside right center", frameon=False, fontsize=9)
        figure.savefig(path, dpi=110, metadata={"Software": None})
