"""Compare searched networks with plain ones of twice their size, on Fashion-MNIST.

    python -m benchmarks.fashion_mnist FOLDER --python PYTHON_WITH_TORCH

FOLDER keeps the jobs, so a second run goes on where the first one stopped. It also gets the picture.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nasq
from nasq.client.pilot import read_pilot
from nasq.model.records import TrialRecord
from nasq.pilot.job import pilot_of
from nasq.pilot.text import pilot_lines
from nasq.spec.job import StageName
from nasq.templates.write import write_template

EXAMPLE = Path(__file__).parents[1] / "examples" / "fashion_mnist"
SIZES = (3000, 10000, 32000)
LAYOUTS = ("four", "five", "flat")
RATES = (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3)
SEEDS = 3
PILOTED, TRIALS_AT_A_LIMIT, FINALISTS = 8, 14, 3


@dataclass(frozen=True)
class Run:
    """A succeeded trial, and its job."""

    job: nasq.Job
    trial: TrialRecord

    @property
    def validation(self) -> float:
        return self.trial.metrics["val_accuracy"]

    @property
    def parameters(self) -> int:
        return int(self.trial.metrics["parameters"])


@dataclass(frozen=True)
class Score:
    """An architecture's test accuracy in percent, over its seeds."""

    parameters: int
    mean: float
    error: float

    def __str__(self) -> str:
        return f"{self.parameters:,} | {self.mean:.2f} ± {self.error:.2f}"


class Comparison:
    def __init__(self, client: nasq.Client, folder: Path, python: str) -> None:
        self.client, self.folder, self.python = client, folder, python
        for side in ("searched", "plain"):
            shutil.rmtree(folder / side, ignore_errors=True)
            write_template("mobile", "torch", folder / side)
            shutil.copytree(EXAMPLE, folder / side, dirs_exist_ok=True)
        (folder / "plain/plain.py").replace(folder / "plain/model.py")

    def spec(self, side: str) -> nasq.NasJobSpec:
        return nasq.NasJobSpec.from_file(self.folder / side / "job.yaml")

    def start(self, spec: nasq.NasJobSpec, first: Sequence[dict[str, Any]] = ()) -> nasq.Job:
        """Submit a job, unless an earlier run has."""
        job = next((job for job in self.client.jobs() if job.name == spec.name), None)
        if job and job.state == "cancelled":
            job.resume()
        return job or self.client.submit(spec, first=first)

    def train(self, side: str, name: str, params: dict[str, Any], rate: float, repeats: int = 0) -> nasq.Job:
        """Start the train stage's training of one architecture: once, or `repeats` times with other seeds."""
        fields = self.spec(side).model_dump()
        block = fields["train"]["job"]
        block["args"] |= {"lr": rate}
        count = repeats or 1
        own = {
            "name": f"{side}-{name}-{rate}-{repeats}",
            "seed": repeats,
            "algorithm": "grid",
            "space": {key: [value] for key, value in params.items()} | {"run": list(range(count))},
            "search": {"max_trial_count": count, "max_parallel_trial_count": count, "job": block},
        }
        return self.start(
            nasq.NasJobSpec.checked(fields | own | {"constraints": [], "measure": None, "train": None})
        )

    def baselines(self) -> list[tuple[Run, float]]:
        """Choose a layout at the middle size, then for each size a rate that beats both its neighbours."""

        def start(layout: str, size: int, rate: float) -> nasq.Job:
            return self.train("plain", f"{layout}-{size}", {"layout": layout, "size": size}, rate)

        jobs = {layout: start(layout, SIZES[1], 0.01) for layout in LAYOUTS}
        layout = max(jobs, key=lambda layout: runs_of(jobs[layout])[0].validation)
        best, tried = dict.fromkeys(SIZES, 0.01), {}
        while wanted := {
            (size, rate): start(layout, size, rate)
            for size in SIZES
            for rate in RATES[max(RATES.index(best[size]) - 1, 0) : RATES.index(best[size]) + 2]
            if (size, rate) not in tried
        }:
            tried |= {key: runs_of(job)[0] for key, job in wanted.items()}
            best = dict(sorted(tried, key=lambda key: tried[key].validation))
        return [(tried[size, best[size]], best[size]) for size in SIZES]

    def search(self, limits: list[int]) -> list[Run]:
        """Run the pilot, search the whole front, and return the best trained network within each limit."""
        spec = self.spec("searched")
        pilot = finish(self.start(pilot_of(spec, PILOTED)))
        print("\n".join(pilot_lines(result) if (result := read_pilot(pilot)) else ()), flush=True)
        spec.warm_start = [pilot.id]
        front = finish(self.start(spec))
        jobs = {limit: self.search_near(limit, [pilot, front]) for limit in limits}
        return [
            max(
                (
                    run
                    for job in (pilot, front, near)
                    for run in runs_of(job, "train")
                    if run.parameters <= limit
                ),
                key=lambda run: run.validation,
            )
            for limit, near in jobs.items()
        ]

    def search_near(self, limit: int, earlier: list[nasq.Job]) -> nasq.Job:
        """Start a search for accuracy alone, just below one limit, from what the earlier jobs have found."""
        fields = self.spec("searched").model_dump()
        fields["measure"]["max_trial_count"] = 100 * TRIALS_AT_A_LIMIT
        fields["search"]["max_trial_count"] = TRIALS_AT_A_LIMIT
        fields["train"] |= {"frequency": TRIALS_AT_A_LIMIT, "max_parallel_trial_count": FINALISTS}
        least = 0.8 * limit
        own = {
            "name": f"fashion-{limit}",
            "objectives": [],
            "constraints": [{"metric": "parameters", "min": least, "max": limit}],
            "warm_start": [job.id for job in earlier],
        }
        near = [run for job in earlier for run in runs_of(job) if least <= run.parameters <= limit]
        first = [run.trial.params for run in sorted(near, key=lambda run: -run.validation)[:1]]
        return self.start(nasq.NasJobSpec.checked(fields | own), first)

    def score(self, side: str, chosen: Run, rate: float) -> Score:
        """Train the chosen architecture with more seeds, and only then read the test images."""
        runs = [
            chosen,
            *runs_of(self.train(side, str(chosen.parameters), chosen.trial.params, rate, SEEDS - 1)),
        ]
        scores = []
        for run in runs:
            model = run.job.download(self.folder / "models" / f"{run.job.id}-{run.trial.id}", run.trial.id)
            said = subprocess.check_output([self.python, self.folder / side / "train.py", model], text=True)
            scores.append(100 * float(said.split()[2]))
        print(side, chosen.trial.params, scores, flush=True)
        return Score(chosen.parameters, statistics.fmean(scores), statistics.stdev(scores) / SEEDS**0.5)


def finish(job: nasq.Job) -> nasq.Job:
    if (summary := job.wait()).state != "succeeded":
        sys.exit(f"{job.name} has {summary.state}: {summary.reason}")
    return job


def runs_of(job: nasq.Job, stage: StageName = "search") -> list[Run]:
    return [Run(job, trial) for trial in finish(job).trials(stage, "succeeded")]


def draw(curves: dict[str, list[Score]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    for (label, scores), marker in zip(curves.items(), "so", strict=True):
        sizes, means, errors = zip(*((s.parameters, s.mean, s.error) for s in scores), strict=True)
        axes.errorbar(sizes, means, errors, marker=marker, capsize=3, label=label)
    axes.set(xscale="log", xlabel="Parameters", ylabel="Test accuracy (%)", title="Fashion-MNIST")
    axes.set_xticks(ticks := [1000, 2000, 5000, 10000, 20000, 50000], [f"{tick:,}" for tick in ticks])
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python", default=sys.executable, help="an interpreter that has PyTorch")
    options = parser.parse_args()
    folder = options.folder.resolve()
    os.environ["NASQ_HOME"] = str(folder / "home")
    with nasq.local(slots=2, python={"pytorch": options.python}) as client:
        comparison = Comparison(client, folder, options.python)
        baselines = comparison.baselines()
        plain = [comparison.score("plain", run, rate) for run, rate in baselines]
        chosen = comparison.search([score.parameters // 2 for score in plain])
        rate = comparison.spec("searched").stages()["train"].args["lr"]
        searched = [comparison.score("searched", run, rate) for run in chosen]
        for job in sorted(client.jobs(), key=lambda job: job.name):
            best, minutes = job.best(), 60 * job.summary().usage.slot_hours
            print(f"{job.name}: best validation accuracy {best and best.value}, {minutes:.1f} core minutes")
    for row in zip(plain, searched, strict=False):
        print("| {} | {} |".format(*row))
    draw({"Plain network": plain, "Searched": searched}, folder / "fashion-mnist.png")


if __name__ == "__main__":
    main()
