"""A job's stages as data, which is how the ledger, the scheduler and the workers see them."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.trial import TrialJobSpec


class Priority(IntEnum):
    """Which waiting trial gets a free slot. Lower goes first."""

    HIGH = 0
    URGENT = 1
    NORMAL = 2


@dataclass(frozen=True)
class Stage:
    """One kind of trial in a job."""

    name: StageName
    source: Literal["sampler", "promotion"]
    """Where its architectures come from. Constraints, pruning and retention apply to the sampler's."""
    job: TrialJobSpec
    parallel: int
    """How many of its trials may run at once."""
    priority: Priority

    @property
    def urgent_priority(self) -> Priority:
        """The priority of a trial that a user asked for, or that has run before."""
        return min(self.priority, Priority.URGENT)


def stages_of(spec: NasJobSpec) -> dict[StageName, Stage]:
    """Return a job's stages by name, in the order that an architecture passes through them."""
    search, train = spec.search, spec.train
    stages = [Stage("search", "sampler", search.job, search.max_parallel_trial_count, Priority.NORMAL)]
    if train:
        stages.append(Stage("train", "promotion", train.job, train.max_parallel_trial_count, Priority.HIGH))
    return {stage.name: stage for stage in stages}
