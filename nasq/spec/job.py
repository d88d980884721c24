"""The job: a space, a metric and the two stages."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AliasChoices,
    BeforeValidator,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from nasq.errors import InputError
from nasq.spec.errors import explain
from nasq.spec.fields import Count, Duration, Integer, Spec, Text, one_of, refuse
from nasq.spec.loader import read_document
from nasq.spec.objective import Constraint, MetricSpec
from nasq.spec.space import Space
from nasq.spec.trial import TrialJobSpec

Stage = Literal["search", "train"]
Algorithm = Literal["bayes", "evolution", "reinforce", "random", "grid"]


def _job_id(id: Any) -> str:
    if isinstance(id, str) and re.fullmatch(r"[0-9a-f]+", id):
        return id
    hint = "put it in quotes" if isinstance(id, int | float) else "`nasq list` shows the ids"
    raise ValueError(f"{id!r:.80} is not a job's id; {hint}")


JobId = Annotated[str, BeforeValidator(_job_id)]


class EarlyStopping(Spec):
    """Trials are compared at `first_step` and at each `factor` times that, and one in `factor` goes on."""

    first_step: Count = 1
    factor: Annotated[Integer, Field(ge=2, le=100)] = 3


class SearchTrialSpec(Spec):
    """The cheap trials that score architectures."""

    max_trial_count: Count
    max_parallel_trial_count: Count
    max_failed_trial_count: Annotated[Integer, Field(ge=0, le=10**9)] | None = None
    """Unset or 0: half the budget (at least 5), or the first 5 completions all failing."""
    job: TrialJobSpec = Field(validation_alias=AliasChoices("job", "search_trial_job_spec"))
    keep_files: Count | Literal["all"] | None = None
    """How many of the best search trials keep their files: at least a train stage's N, or by default 3."""
    early_stopping: EarlyStopping | None = None

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _on_or_off(cls, given: Any) -> Any:
        return {} if given is True else None if given is False else given

    @field_validator("keep_files", mode="wrap")
    @classmethod
    def _count_or_all(cls, keep: Any, as_declared: Callable[[Any], Any]) -> Any:
        try:
            return as_declared(keep.lower() if isinstance(keep, str) else keep)
        except ValidationError:
            raise ValueError(f"expected a whole number from 1, or all, not {keep!r:.80}") from None

    @property
    def failure_limit(self) -> int:
        return self.max_failed_trial_count or max(5, math.ceil(self.max_trial_count / 2))


class TrainTrialSpec(Spec):
    """The full training of the best `max_parallel_trial_count`, every `frequency` completions."""

    frequency: Count
    max_parallel_trial_count: Count
    job: TrialJobSpec = Field(validation_alias=AliasChoices("job", "train_trial_job_spec"))
    skip_superseded: bool = False
    inherit_checkpoints: bool = False
    """Whether a train trial starts with a copy of its search trial's checkpoints."""


class NasJobSpec(Spec):
    """A whole search. Build it in Python, or read it with `from_file`."""

    name: Annotated[Text, Field(min_length=1, max_length=200)] = "search"
    code: Path = Path()
    """The folder that is sent to the workers."""
    metric: MetricSpec
    algorithm: Annotated[Algorithm, one_of(*get_args(Algorithm))] = "bayes"
    seed: Integer = 0
    timeout: Duration | None = None
    """Seconds for the whole job."""
    space: Space
    constraints: Annotated[list[Constraint], Field(max_length=20)] = []
    warm_start: Annotated[list[JobId], Field(max_length=100)] = []
    """The earlier jobs whose search trials the sampler starts from."""
    search: SearchTrialSpec
    train: TrainTrialSpec | None = None

    @field_validator("warm_start", mode="before")
    @classmethod
    def _one_or_several(cls, jobs: Any) -> Any:
        return jobs if isinstance(jobs, list | tuple) else [] if jobs is None else [jobs]

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        if not self.space.root:
            refuse("needs at least one decision", "space")
        if self.algorithm == "grid" and self.space.count() is None:
            refuse(
                "grid needs a finite space; give every float a step, or use another algorithm", "algorithm"
            )
        return self

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Read a YAML or JSON job file. Its `code` is counted from the file's own folder."""
        path = Path(path)
        data, lines = read_document(path, "expected a job, with the keys metric, space and search")
        try:
            spec = cls.model_validate({"name": path.stem[:200], **data})
        except ValidationError as error:
            raise InputError(explain(error, str(path), lines)) from None
        spec.code = (path.parent / spec.code.expanduser()).absolute()
        if not spec.code.is_dir():
            raise InputError(f"{path}:{lines.get(('code',), 1)}: code: {spec.code} is not a folder")
        return spec

    def stages(self) -> dict[Stage, TrialJobSpec]:
        stages: dict[Stage, TrialJobSpec] = {"search": self.search.job}
        if self.train:
            stages["train"] = self.train.job
        return stages

    @property
    def learns(self) -> bool:
        """Whether results change what is proposed."""
        return self.algorithm not in ("random", "grid")

    def leaders_kept(self) -> int | None:
        """How many of the best search trials keep their files. None for all of them."""
        keep = self.search.keep_files
        if keep == "all":
            return None
        return max(keep or 0, self.train.max_parallel_trial_count) if self.train else keep or 3

    def with_budget(self, max_trial_count: int) -> Self:
        data = self.model_dump()
        data["search"]["max_trial_count"] = max_trial_count
        return self.checked(data)

    @classmethod
    def checked(cls, spec: Any) -> Self:
        """A validated copy of a spec or a dict: a spec may have been edited since it was built."""
        if isinstance(spec, str | Path):
            return cls.from_file(spec)
        try:
            return cls.model_validate(spec.model_dump(warnings=False) if isinstance(spec, cls) else spec)
        except ValidationError as error:
            raise InputError(explain(error, "job", {})) from None

    def most_search_trials(self) -> int:
        return min(self.search.max_trial_count, self.space.count() or self.search.max_trial_count)

    def most_train_trials(self) -> int:
        """How many train trials the rounds start if every round finds a whole new top N."""
        if self.train is None:
            return 0
        every, top = self.train.frequency, self.train.max_parallel_trial_count
        rounds, remainder = divmod(self.most_search_trials(), every)
        return rounds * min(top, every) + min(top, remainder)
