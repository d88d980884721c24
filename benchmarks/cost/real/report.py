"""The searches on real training, as Markdown tables and a picture."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from benchmarks.cost.real.results import Result, mean_accuracy, seconds_to_reach
from benchmarks.cost.report import print_table

TUNERS = {"nasq": "nasq", "optuna": "Optuna TPE, Hyperband", "ray": "Ray Tune ASHA"}
_SHARES = (0.25, 0.5, 0.75, 1)

ByTuner = Mapping[str, Sequence[Result]]


def _accuracy(results: Sequence[Result], seconds: float) -> str:
    mean = f"{mean_accuracy(results, seconds):.2f}"
    if len(results) == 1:
        return mean
    error = stdev(result.accuracy_at(seconds) for result in results) / math.sqrt(len(results))
    return f"{mean} ± {error:.2f}"


def print_report(by_tuner: ByTuner, budget: float) -> None:
    print("Test accuracy in percent by CPU time: the mean over the runs, and its standard error.\n")
    rows = [
        [
            TUNERS[tuner],
            str(len(results)),
            *(_accuracy(results, share * budget) for share in _SHARES),
            f"{fmean(result.trials for result in results):.0f}",
            f"{fmean(len(result.models) for result in results):.0f}",
            f"{fmean(result.training_seconds for result in results) / budget:.0%}",
        ]
        for tuner, results in by_tuner.items()
    ]
    times = [f"{share * budget:.0f} s" for share in _SHARES]
    print_table(["Tuner", "Runs", *times, "Trials", "Finished", "CPU time in epochs"], rows)
    if "nasq" in by_tuner:
        rows = [_against(tuner, by_tuner, budget) for tuner in by_tuner if tuner != "nasq"]
        print_table(
            ["Rival", "Final accuracy", "First has it", "nasq has it", "Ratio", "Of the budget"], rows
        )


def _against(rival: str, by_tuner: ByTuner, budget: float) -> list[str]:
    target = mean_accuracy(by_tuner[rival], budget)
    rival_seconds = min(seconds_to_reach(by_tuner[rival], target), budget)
    seconds = seconds_to_reach(by_tuner["nasq"], target)
    row = [TUNERS[rival], f"{target:.2f}", f"{rival_seconds:.0f} s"]
    if math.isinf(seconds):
        return [*row, "never", "", ""]
    return [*row, f"{seconds:.0f} s", f"{seconds / rival_seconds:.2f}", f"{seconds / budget:.2f}"]


def plot(by_tuner: ByTuner, budget: float, path: Path) -> None:
    """Draw each tuner's mean from the time at which all of its runs have a model."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for tuner, results in by_tuner.items():
        if not all(result.models for result in results):
            continue
        times = np.linspace(max(result.models[0].seconds for result in results), budget, 400)
        curves = np.array([[result.accuracy_at(each) for each in times] for result in results])
        mean = curves.mean(axis=0)
        error = curves.std(axis=0) / math.sqrt(max(len(results) - 1, 1))
        (line,) = axes.plot(times, mean, label=TUNERS[tuner])
        axes.fill_between(times, mean - error, mean + error, color=line.get_color(), alpha=0.2, linewidth=0)
    axes.set(xlabel="CPU seconds of all processes", ylabel="Test accuracy (%)", xlim=(0, budget))
    axes.set_title("Fashion-MNIST; bands are one standard error", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110, metadata={"Software": None})
