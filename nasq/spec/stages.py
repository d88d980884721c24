"""A job's stages (measure, search and train) in one form, for scheduling, running and recording trials."""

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
    """The settings of one stage of a job."""

    name: StageName
    source: Literal["sampler", "promotion", "proposal", "request"]
    """Where the stage's architectures come from: the sampler, or the best search trials (`promotion`).

    A stage that measures gets the sampler's proposals before the sampled stage does (`proposal`), or the
    models that running trials ask to have measured (`request`). Early stopping and ranking for rounds apply
    only to the `sampler` stage.
    """
    job: TrialJobSpec
    parallel: int
    """How many of its trials may run at once."""
    priority: Priority

    @property
    def measures(self) -> bool:
        """Whether its trials only add metrics to other trials, and so need no value of the objectives."""
        return self.source in ("proposal", "request")

    @property
    def urgent_priority(self) -> Priority:
        """The raised priority for a trial that a user requested directly, or that is being run again."""
        return min(self.priority, Priority.URGENT)


def stages_of(spec: NasJobSpec) -> dict[StageName, Stage]:
    """Return a job's stages by name, in the order that an architecture passes through them."""
    measure, search, train = spec.measure, spec.search, spec.train
    stages = []
    if measure:
        source: Literal["proposal", "request"] = "request"
        if spec.measures_first:
            source = "proposal"
        stages.append(
            Stage("measure", source, measure.job, measure.max_parallel_trial_count, Priority.URGENT)
        )
    stages.append(Stage("search", "sampler", search.job, search.max_parallel_trial_count, Priority.NORMAL))
    if train:
        stages.append(Stage("train", "promotion", train.job, train.max_parallel_trial_count, Priority.HIGH))
    return {stage.name: stage for stage in stages}
