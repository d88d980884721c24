"""Which metrics an attempt must report, and which limits apply to them."""

from collections.abc import Sequence
from typing import NamedTuple

from nasq.compat.vertex.latency import LATENCY
from nasq.spec.job import NasJobSpec
from nasq.spec.objective import Constraint, MetricSpec
from nasq.spec.stages import Stage


class Expected(NamedTuple):
    """What is expected of the metrics of an attempt's rank 0. Those of other ranks do not count."""

    required: dict[str, str]
    """The metrics without which it fails, each with the reason why it is needed, if that is not plain."""
    objectives: Sequence[MetricSpec]
    constraints: Sequence[Constraint]
    is_scored: bool
    """Whether its values of the objectives rank it."""

    @property
    def names(self) -> list[str]:
        """The metrics that matter, which must be finite if they are reported."""
        others = [*(each.name for each in self.objectives), *(each.metric for each in self.constraints)]
        return list(dict.fromkeys([*self.required, *others]))


def expected_of(spec: NasJobSpec, stage: Stage) -> Expected:
    constraints = spec.constraints
    required = {}
    if not stage.measures:
        required = {spec.metric.name: ""} | {each.name: "which is an objective" for each in spec.objectives}
    elif stage.source == "request":
        required = {LATENCY: "which the trainer waits for"}
    if stage.source == "sampler":
        for constraint in constraints:
            required.setdefault(constraint.metric, "which a constraint limits")
    return Expected(required, spec.all_objectives, constraints, is_scored=not stage.measures)
