"""A job's stages (search and train) in one common form, for scheduling, running and recording trials."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.trial import TrialJobSpec


class Priority(IntEnum):
    """The priority of a trial that waits to run. The trial with the lowest number gets a worker first."""

    HIGH = 0
    URGENT = 1
    NORMAL = 2


@dataclass(frozen=True)
class Stage:
    """The settings of one stage of a job: either its cheap search trials, or its full training trials."""

    name: StageName
    source: Literal["sampler", "promotion"]
    """Where the stage's architectures come from: the sampler, or the best search trials (`promotion`).

    Constraints, early stopping and the deletion of weak trials' files apply only to the sampler's trials.
    """
    job: TrialJobSpec
    parallel: int
    """How many of its trials may run at once."""
    priority: Priority

    @property
    def urgent_priority(self) -> Priority:
        """The raised priority for a trial that a user requested directly, or that is being run again."""
        return min(self.priority, Priority.URGENT)


def stages_of(spec: NasJobSpec) -> dict[StageName, Stage]:
    """Return a job's stages by name, in the order that an architecture passes through them."""
    search, train = spec.search, spec.train
    stages = [Stage("search", "sampler", search.job, search.max_parallel_trial_count, Priority.NORMAL)]
    if train:
        stages.append(Stage("train", "promotion", train.job, train.max_parallel_trial_count, Priority.HIGH))
    return {stage.name: stage for stage in stages}
