"""The `measure`, `search` and `train` sections of a job's specification."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, Field, ValidationError, field_validator

from nasq.errors import did_you_mean
from nasq.spec.fields import Count, Integer, Spec, one_of, refuse
from nasq.spec.trial import TrialJobSpec

MAX_SEEDS = 100
_NO_LIMIT = 10**9


class EarlyStopping(Spec):
    """The settings for stopping weak search trials early, by asynchronous successive halving (ASHA).

    Trials are compared at step `first_step`, at `factor` times that step, and so on. At each comparison, only
    the best `1 / factor` of the trials continue.
    """

    first_step: Count = 1
    factor: Annotated[Integer, Field(ge=2, le=100)] = 3


class CurveStopping(Spec):
    """The settings for suspending and stopping weak search trials by a model of their learning curves.

    Attributes:
        max_step: The last step of a trial that runs to its end. If it is unset, or a trial goes past it,
            nasq learns it from the trials.
    """

    max_step: Count | None = None


class MeasureTrialSpec(Spec):
    """The measure stage: trials that measure an architecture before it is trained, as for its latency.

    Their metrics become those of the architecture's search and train trials. An architecture that rejects
    itself or breaks a constraint here gets no search trial.

    Attributes:
        max_parallel_trial_count: How many measure trials may run at once.
        max_trial_count: After this many, the search ends. By default, 20 times `search.max_trial_count`.
        job: What each trial runs.
        input: What is measured. With `saved_model`, a measure trial runs only once a Vertex AI trainer has
            exported a model, and the trainer waits for the result.

    Raises:
        pydantic.ValidationError: If a field is unknown or has a bad value.
    """

    max_parallel_trial_count: Count = 1
    max_trial_count: Count | None = None
    job: TrialJobSpec
    input: Annotated[Literal["params", "saved_model"], one_of("params", "saved_model")] = "params"


class SearchTrialSpec(Spec):
    """The search stage: cheap trials that score architectures.

    Attributes:
        max_trial_count: How many search trials the job runs. It may be left out if the job has a `deadline`
            or `max_gpu_hours`.
        max_parallel_trial_count: How many of them may run at once.
        job: What each trial runs.
        early_stopping: How weak trials are stopped. True or `{max_step}` means by a model of their learning
            curves, and `{first_step, factor}` by successive halving.

    Raises:
        pydantic.ValidationError: If a field is unknown or has a bad value.
    """

    max_trial_count: Count | None = None
    max_parallel_trial_count: Count
    max_failed_trial_count: Annotated[Integer, Field(ge=0, le=10**9)] | None = None
    """The number of failed trials at which the whole job fails.

    If unset or 0, it is half of `max_trial_count` (at least 5), or 100 without a count. The job then also
    fails if its first 5 trials all fail.
    """
    job: TrialJobSpec = Field(validation_alias=AliasChoices("job", "search_trial_job_spec"))
    keep_files: Count | Literal["all"] | None = None
    """How many of the best search trials keep their files.

    With a train stage, at least `train.max_parallel_trial_count` do. Without one, the default is 3.
    """
    early_stopping: CurveStopping | EarlyStopping | None = None

    @field_validator("early_stopping", mode="before")
    @classmethod
    def _model_or_halving(cls, given: Any) -> CurveStopping | EarlyStopping | None:
        if given is True:
            return CurveStopping()
        if given is False or given is None:
            return None
        if isinstance(given, CurveStopping | EarlyStopping):
            return given
        if not isinstance(given, dict):
            refuse(
                f"expected true, false, {{max_step: N}} or {{first_step: N, factor: N}}, not {given!r:.80}"
            )
        known = [*CurveStopping.model_fields, *EarlyStopping.model_fields]
        for key in given:
            if key not in known:
                refuse(f"unknown key; {did_you_mean(key, known)}", str(key))
        if "max_step" not in given:
            return EarlyStopping.model_validate(given)
        if len(given) > 1:
            refuse(
                "is for stopping by a model of the learning curves, and first_step and factor are for "
                "successive halving; give one or the other",
                "max_step",
            )
        return CurveStopping.model_validate(given)

    @field_validator("keep_files", mode="wrap")
    @classmethod
    def _count_or_all(cls, keep: Any, as_declared: Callable[[Any], Any]) -> Any:
        try:
            return as_declared(keep.lower() if isinstance(keep, str) else keep)
        except ValidationError:
            raise ValueError(f"expected a whole number from 1, or all, not {keep!r:.80}") from None

    @property
    def curve_stopping(self) -> CurveStopping | None:
        """`early_stopping`, if that is by a model of the learning curves."""
        if isinstance(self.early_stopping, CurveStopping):
            return self.early_stopping
        return None

    @property
    def halving(self) -> EarlyStopping | None:
        """`early_stopping`, if that is by successive halving."""
        if isinstance(self.early_stopping, EarlyStopping):
            return self.early_stopping
        return None

    @property
    def trial_limit(self) -> int:
        """`max_trial_count`, or a number that no job reaches if there is none."""
        return self.max_trial_count or _NO_LIMIT

    @property
    def failure_limit(self) -> int:
        """The number of failed search trials at which the job fails."""
        if self.max_trial_count is None:
            return self.max_failed_trial_count or 100
        return self.max_failed_trial_count or max(5, math.ceil(self.max_trial_count / 2))


class TrainTrialSpec(Spec):
    """The train stage: rounds in which the best architectures so far are trained in full.

    Attributes:
        frequency: A round of training starts each time that this many more search trials have ended.
        max_parallel_trial_count: How many of the best architectures a round trains.
        job: What each trial runs.
        seeds: With how many seeds each finalist is trained in the end, to tell a real lead from a lucky one.
        skip_superseded: Whether to cancel a train trial that has not started, once its architecture is no
            longer among the best `max_parallel_trial_count`.

    Raises:
        pydantic.ValidationError: If a field is unknown or has a bad value.
    """

    frequency: Count
    max_parallel_trial_count: Count
    job: TrialJobSpec = Field(validation_alias=AliasChoices("job", "train_trial_job_spec"))
    seeds: Annotated[Integer, Field(ge=1, le=MAX_SEEDS)] = 1
    skip_superseded: bool = False
    inherit_checkpoints: bool = False
    """Whether a train trial starts with a copy of its search trial's checkpoints."""
