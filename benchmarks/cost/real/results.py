"""What a search has found by which CPU time, and how searches are compared."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

CHANCE = 10.0
"""The accuracy of a search that has not finished any model."""


class Model(NamedTuple):
    """A training that has run all of its epochs. Accuracies are in percent."""

    seconds: float
    """The CPU time of the whole search by then."""
    validation: float
    test: float


@dataclass(frozen=True)
class Result:
    library: str
    budget: float
    wall_seconds: float
    training_seconds: float
    """The CPU time of the epochs, with their validation. The rest is the tuner's, imports and checkpoints."""
    trials: int
    epochs: int
    models: list[Model]

    def accuracy_at(self, seconds: float) -> float:
        """Return the test accuracy of the model with the best validation accuracy so far."""
        finished = [model for model in self.models if model.seconds <= seconds]
        if not finished:
            return CHANCE
        return max(finished, key=lambda model: model.validation).test

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Result":
        fields = json.loads(path.read_text())
        return cls(**fields | {"models": [Model(*each) for each in fields["models"]]})


def mean_accuracy(results: Sequence[Result], seconds: float) -> float:
    return fmean(result.accuracy_at(seconds) for result in results)


def seconds_to_reach(results: Sequence[Result], accuracy: float) -> float:
    """Return the first CPU time at which the mean test accuracy is that high, or else infinity."""
    for seconds in sorted(model.seconds for result in results for model in result.models):
        if mean_accuracy(results, seconds) >= accuracy - 1e-9:
            return seconds
    return math.inf
