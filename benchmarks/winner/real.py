"""Real jobs on a small and noisy task. Their winners are then trained with seeds that nasq has not used."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import nasq
from benchmarks.winner.tumours.network import losses

BASELINE = {"widths": [100], "lr": 0.001, "alpha": 0.0001}
"""scikit-learn's defaults."""
_FURTHER_SEEDS = range(20)
_SEARCH_EPOCHS, _TRAIN_EPOCHS = 8, 20


class Mean(NamedTuple):
    mean: float
    stderr: float


class Result(NamedTuple):
    verdict: str
    reported: Mean
    further: Mean
    """Of the same architecture, over the further seeds."""

    @property
    def errors_apart(self) -> float:
        """How far the two means are apart, in standard errors of their difference."""
        error = (self.reported.stderr**2 + self.further.stderr**2) ** 0.5
        return float(abs(self.reported.mean - self.further.mean) / error)


def over_further_seeds(params: dict[str, Any]) -> Mean:
    values = [list(losses(params, seed, _TRAIN_EPOCHS))[-1] for seed in _FURTHER_SEEDS]
    return Mean(fmean(values), stdev(values) / len(values) ** 0.5)


def _spec(seed: int) -> dict[str, Any]:
    def job(epochs: int) -> dict[str, Any]:
        preload = ["sklearn.neural_network", "sklearn.datasets"]
        return {"function": "network:run", "args": {"epochs": epochs}, "preload": preload}

    return {
        "code": Path(__file__).with_name("tumours"),
        "metric": {"name": "val_loss", "goal": "minimize"},
        "seed": seed,
        "space": {
            "widths": {"type": "repeat", "min": 1, "max": 3, "of": [16, 32, 64]},
            "lr": {"type": "float", "low": 1e-4, "high": 1e-1, "log": True},
            "alpha": {"type": "float", "low": 1e-6, "high": 1e-1, "log": True},
        },
        "baseline": BASELINE,
        "search": {"max_trial_count": 20, "max_parallel_trial_count": 2, "job": job(_SEARCH_EPOCHS)},
        "train": {"frequency": 20, "max_parallel_trial_count": 3, "seeds": 5, "job": job(_TRAIN_EPOCHS)},
    }


def results(seeds: range) -> Iterator[Result]:
    """Run a job for each seed, on an embedded fleet with a store of its own."""
    with tempfile.TemporaryDirectory() as home:
        os.environ["NASQ_HOME"] = home
        with nasq.local(slots=2) as client:
            for seed in seeds:
                job = client.submit(_spec(seed))
                summary, winner = job.wait(), job.finalists()[0]
                if winner.baseline:
                    verdict = "the baseline"
                elif summary.verdict.clear:
                    verdict = "clear"
                else:
                    verdict = "not clear"
                further = over_further_seeds(summary.best.params)
                yield Result(verdict, Mean(winner.mean, winner.stderr), further)
