"""A job's specification: its search space, its objectives, and its stages."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    SecretStr,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from nasq._util.text import describe_deadline
from nasq.errors import InputError
from nasq.spec.baseline import checked_baseline, is_in_space
from nasq.spec.data import MAX_DATA_NAMES, DataName, DataSpec
from nasq.spec.deadline import Deadline
from nasq.spec.distributions import Choice, Float, Int
from nasq.spec.errors import explain
from nasq.spec.fields import Count, Duration, Integer, Real, Spec, Text, as_list, one_of, refuse
from nasq.spec.objective import Constraint, MetricSpec
from nasq.spec.secrets import SecretNames
from nasq.spec.space import Space, flat_decisions
from nasq.spec.stage_settings import MeasureTrialSpec, SearchTrialSpec, TrainTrialSpec
from nasq.spec.trial import TrialJobSpec
from nasq.spec.values import Params

StageName = Literal["measure", "search", "train"]
Algorithm = Literal["bayes", "evolution", "reinforce", "random", "grid"]

_MAX_NOTIFY_URLS = 20
_MEASUREMENTS_PER_SEARCH_TRIAL = 20
_RUNNERS_UP = 4
"""How many architectures beyond the top can be promoted in a row, in place of trainings that fail."""


def _id_or_name(job: Any) -> str:
    if isinstance(job, str) and job and "://" not in job:  # a URL has strayed from `notify`
        return job
    if isinstance(job, int | float):
        hint = "put it in quotes"
    else:
        hint = "`nasq list` shows the jobs"
    raise ValueError(f"{job!r:.80} is not a job's id; {hint}")


def _inside_the_code(text: str) -> str:
    path = PurePosixPath(text)
    if not path.parts or path.is_absolute() or ".." in path.parts or "\\" in text or "://" in text:
        raise ValueError(
            f"expected a path inside the code folder, with / between its parts, not {text!r:.80}"
        )
    return str(path)


@dataclass(frozen=True)
class Origin:
    """The job from which a spec was read, if any. It makes no difference to whether two specs are equal."""

    job: str | None = field(default=None, compare=False)


class Pilot(Spec):
    """A pilot's settings: how many architectures it compares, and the budget of the job that it is for."""

    architectures: Annotated[Integer, Field(ge=1, le=1000)]
    max_trial_count: Count | None
    seconds: Real | None
    """The time that was left until that job's deadline."""
    max_gpu_hours: Real | None
    trained: Count
    """How many architectures a round of that job trains."""


class NasJobSpec(Spec):
    """The specification of an architecture search job. Build it in Python, or read it with `from_file`.

    Attributes:
        metric: The metric that ranks trials, and whether to maximize or minimize it.
        objectives: Up to three more metrics to optimize. Trials are then ranked by Pareto dominance.
        algorithm: The sampler that proposes architectures.
        seed: The sampler's seed.
        space: The search space. It may be left out if the search has `protocol: optuna`.
        baseline: The parameters that the winner has to beat. They need not be in the space, or complete.
        constraints: Limits on other metrics. A trial of any stage that breaks one is infeasible.
        measure: The measure stage, if the job has one.
        search: The search stage.
        train: The train stage, if the job has one.

    Raises:
        pydantic.ValidationError: If a field is unknown or has a bad value.
    """

    name: Annotated[Text, Field(min_length=1, max_length=200)] = "search"
    owner: Annotated[Text, Field(min_length=1, max_length=200)] | None = None
    """Whose job it is. By default, the login name of the user who submits it."""
    submitter: Text | None = None
    """Set to that login name at submit."""
    priority: Annotated[Integer, Field(ge=-(10**6), le=10**6)] = 0
    """Trials of a job with a higher priority start first, and preempt those with a lower one."""
    code: Path = Path()
    """The folder that is sent to the workers."""
    include: Annotated[list[Annotated[Text, AfterValidator(_inside_the_code)]], Field(max_length=1000)] = []
    """Files and folders in it that are sent although nasq would leave them out."""
    data: Annotated[dict[DataName, DataSpec], Field(max_length=MAX_DATA_NAMES)] = {}
    """The folders and files that trials read, by name: a path that is sent, or `{from: worker}`."""
    secrets: SecretNames = []
    """The names of the submitter's variables that this job's trials get. Their values are in no spec."""
    metric: MetricSpec
    objectives: Annotated[list[MetricSpec], Field(max_length=3)] = []
    algorithm: Annotated[Algorithm, one_of(*get_args(Algorithm))] = "bayes"
    seed: Integer = 0
    timeout: Duration | None = None
    """The time limit of the whole job, in seconds."""
    deadline: Deadline | None = None
    """When the job should have ended with its best architectures trained: a time, or a duration.

    A duration counts from each start or resume of the job. A time with no zone is in the submitter's zone.
    """
    max_gpu_hours: Annotated[Real, Field(gt=0, le=10**9)] | None = None
    """The GPU hours within which the job should end with its best architectures trained."""
    notify: Annotated[list[SecretStr], Field(max_length=_MAX_NOTIFY_URLS)] = []
    """The Apprise URLs that get the job's notices. They are secrets, so JSON and `repr` show asterisks."""
    space: Space = Space.model_construct({})
    baseline: Params | None = None
    constraints: Annotated[list[Constraint], Field(max_length=20)] = []
    warm_start: Annotated[list[Annotated[str, BeforeValidator(_id_or_name)]], Field(max_length=100)] = []
    """The earlier jobs whose search trials the sampler starts from, by id or by name."""
    measure: MeasureTrialSpec | None = None
    search: SearchTrialSpec
    train: TrainTrialSpec | None = None
    pilot: Pilot | None = None
    """Set by `nasq pilot`."""
    _origin: Origin = PrivateAttr(default_factory=Origin)

    _one_or_several = field_validator("warm_start", "include", mode="before")(as_list)

    @field_validator("baseline", mode="before")
    @classmethod
    def _baseline(cls, given: Any, info: ValidationInfo) -> Params | None:
        if given is None:
            return None
        return checked_baseline(given, info.data.get("space") or Space.model_construct({}))

    @field_validator("data", mode="before")
    @classmethod
    def _named(cls, given: Any) -> Any:
        if isinstance(given, str | Path | list):
            raise ValueError("give each folder or file a name, as in {photos: ./photos}")
        return given or {}

    @field_validator("notify", mode="before")
    @classmethod
    def _urls(cls, given: Any) -> list[SecretStr]:
        """Accept one URL or a list of them. No error quotes a value, because a URL holds a secret."""
        urls = as_list(given)
        if len(urls) > _MAX_NOTIFY_URLS:
            refuse(f"has {len(urls)} URLs, and the limit is {_MAX_NOTIFY_URLS}")
        checked = []
        for index, url in enumerate(urls):
            if isinstance(url, SecretStr):
                url = url.get_secret_value()
            if not isinstance(url, str) or not url.strip():
                refuse("expected a URL, as text; in YAML, put it in quotes", index)
            checked.append(SecretStr(url.strip()))
        return checked

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.max_gpu_hours and not any(job.gpu_count for job in self.stages().values()):
            refuse("is set, but no stage uses GPUs; add gpus to a stage's job", "max_gpu_hours")
        if self.search.max_trial_count is None and self.deadline is None:
            place = ("search", "max_trial_count")
            if not self.max_gpu_hours:
                refuse("is missing; give it, or give the job a deadline or max_gpu_hours", *place)
            if not self.search.job.gpu_count:
                refuse(
                    "is missing, and max_gpu_hours cannot end a search whose trials use no GPUs; "
                    "give it, or give the job a deadline",
                    *place,
                )
        return self

    @model_validator(mode="after")
    def _secrets_are_not_in_env(self) -> Self:
        for stage, job in self.stages().items():
            for name in job.env:
                if name in self.secrets:
                    refuse("is among the job's secrets too; remove it here", stage, "job", "env", name)
        return self

    @model_validator(mode="after")
    def _check_objectives(self) -> Self:
        names = [each.name for each in self.all_objectives]
        for index, name in enumerate(names[1:]):
            first = names.index(name)
            if first <= index:
                if first:
                    known = "an objective"
                else:
                    known = "the job's metric, which is its first objective"
                refuse(f"{name!r} is already {known}", "objectives", index, "name")
            if "goal" not in self.objectives[index].model_fields_set:
                refuse("is missing; give minimize or maximize", "objectives", index, "goal")
        return self

    @model_validator(mode="after")
    def _can_measure(self) -> Self:
        if self.measure and self.measure.input == "saved_model":
            if self.search.job.protocol != "vertex":
                refuse("saved_model needs `protocol: vertex` in search.job", "measure", "input")
            if self.measure.max_trial_count:
                refuse("has no effect with `input: saved_model`; remove it", "measure", "max_trial_count")
        return self

    @model_validator(mode="after")
    def _searchable(self) -> Self:
        if self.learns_space:
            self._check_optuna()
        else:
            self._check_written_space()
        if self.algorithm == "grid" and self.space.count() is None:
            refuse(
                "grid needs a finite space; give every float a step, or use another algorithm", "algorithm"
            )
        return self

    def _check_written_space(self) -> None:
        for name, job in self.stages().items():
            if job.protocol == "optuna":
                refuse("optuna needs `protocol: optuna` in search.job too", name, "job", "protocol")
        if "space" not in self.model_fields_set:
            cause = "is missing"
            if self.search.job.function:
                cause += "; an Optuna objective needs `protocol: optuna`"
            refuse(cause, "space")
        if not self.space.root:
            refuse("needs at least one decision", "space")

    def _check_optuna(self) -> None:
        for name, node in flat_decisions(self.space).items():
            if not isinstance(node, Choice | Int | Float):
                advice = "leave it out, and nasq learns it from the objective"
                refuse(
                    f"an Optuna objective cannot ask for a {node.type}; {advice}", "space", *name.split(".")
                )
        if not self.space.root and self.algorithm == "grid":
            refuse("grid needs a space; write one, or use another algorithm", "algorithm")
        if not self.space.root and self.measures_first and self.stages()["measure"].protocol != "optuna":
            refuse("must be optuna too, since the job has no space", "measure", "job", "protocol")

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        """Read a job file.

        Args:
            path: A YAML or JSON file. A relative `code` or `data` in it starts from the file's own folder.

        Returns:
            The spec. Its `name` is by default the file's, without the extension.

        Raises:
            InputError: If the file cannot be read or is not a valid job. The message names the line.
        """
        from nasq.spec.loader import read_document  # the YAML parser is slow to import

        path = Path(path)
        data, lines = read_document(path, "expected a job, with the keys metric, space and search")
        try:
            spec = cls.model_validate({"name": path.stem[:200], **data})
        except ValidationError as error:
            raise InputError(explain(error, str(path), lines)) from None
        spec.code = (path.parent / spec.code.expanduser()).absolute()
        if not spec.code.is_dir():
            raise InputError(f"{path}:{lines.get(('code',), 1)}: code: {spec.code} is not a folder")
        for each in spec.data.values():
            if each.path:
                each.path = (path.parent / each.path.expanduser()).absolute()
        return spec

    def check_deadline(self) -> None:
        """Check that the deadline has not passed. Validation does not, so that a stored spec always loads.

        Raises:
            InputError: If the deadline is a time in the past.
        """
        if isinstance(self.deadline, datetime) and self.deadline <= datetime.now(UTC):
            raise InputError(
                f"deadline: is in the past: {describe_deadline(self.deadline)}; "
                "give a later time, or a duration such as 60h"
            )

    def stages(self) -> dict[StageName, TrialJobSpec]:
        """Return the trial specification (the code to run and its resources) of each stage, by stage name."""
        stages: dict[StageName, Any] = {"measure": self.measure, "search": self.search, "train": self.train}
        return {name: stage.job for name, stage in stages.items() if stage}

    @property
    def all_objectives(self) -> list[MetricSpec]:
        """The metric, and then the `objectives`."""
        return [self.metric, *self.objectives]

    @property
    def measures_first(self) -> bool:
        """Whether each architecture is measured before it gets a search trial."""
        return self.measure is not None and self.measure.input == "params"

    @property
    def measures_on_request(self) -> bool:
        """Whether a measure trial runs when a trial asks for it, to time the model that it has exported."""
        return self.measure is not None and not self.measures_first

    @property
    def learns_space(self) -> bool:
        """Whether the space is learned from what the search trials, an Optuna objective, ask for."""
        return self.search.job.protocol == "optuna"

    @property
    def space_size(self) -> int | None:
        """The number of architectures, or None if they are endless or not known in advance."""
        if self.learns_space and self.algorithm != "grid":
            return None
        return self.space.count()

    @property
    def measure_limit(self) -> int:
        """The number of measure trials after which the job measures no more architectures."""
        if self.measure and self.measure.max_trial_count:
            return self.measure.max_trial_count
        return _MEASUREMENTS_PER_SEARCH_TRIAL * self.search.trial_limit

    @property
    def learns(self) -> bool:
        """Whether the job's sampler learns from results."""
        return self.algorithm != "grid" and (self.algorithm != "random" or self.learns_space)

    def leaders_kept(self) -> int | None:
        """Return how many of the best search trials keep their output files, or None if all trials do."""
        keep = self.search.keep_files
        if keep == "all":
            return None
        if not self.train:
            return keep or 3
        needed = self.train.max_parallel_trial_count
        if self.baseline is not None:
            needed += 1
        if self.train.inherit_checkpoints:
            needed += _RUNNERS_UP
        return max(keep or 0, needed)

    def with_trial_count(self, max_trial_count: int) -> Self:
        """Return a copy with another `search.max_trial_count`."""
        data = self.model_dump()
        data["search"]["max_trial_count"] = max_trial_count
        return self.checked(data)

    @classmethod
    def checked(cls, spec: Any) -> Self:
        """Return a validated spec from a path, a dict, or a spec that may have been edited."""
        if isinstance(spec, str | Path):
            return cls.from_file(spec)
        try:
            if isinstance(spec, cls):
                spec = spec.model_dump(warnings=False)
            return cls.model_validate(spec)
        except ValidationError as error:
            raise InputError(explain(error, "job", {})) from None

    def most_search_trials(self) -> int:
        """Return the maximum number of search trials: their limit, or the space's size if smaller."""
        if self.space_size is None:
            return self.search.trial_limit
        is_outside = self.baseline is not None and not is_in_space(self.baseline, self.space)
        return min(self.search.trial_limit, self.space_size + is_outside)

    def most_train_trials(self) -> int:
        """Return the maximum number of train trials that the job can start automatically.

        After every `train.frequency` search trials, a round trains those of the best architectures that have
        not been trained yet. The maximum is reached if the best ones are all new in every round. The baseline
        and the finalists' further seeds come on top.
        """
        if self.train is None:
            return 0
        every, top = self.train.frequency, self.train.max_parallel_trial_count
        rounds, remainder = divmod(self.most_search_trials(), every)
        baselines = int(self.baseline is not None)
        trained = min(rounds * min(top, every) + min(top, remainder) + baselines, self.most_search_trials())
        finalists = trained
        if not self.objectives:
            finalists = min(top + baselines, trained)
        return trained + finalists * (self.train.seeds - 1)


def stored_spec(fields: dict[str, Any], job: str) -> NasJobSpec:
    """Validate the spec that is stored for a job, and note for `source_job` where it is from."""
    spec = NasJobSpec.model_validate(fields)
    spec._origin = Origin(job)
    return spec


def source_job(given: object) -> str | None:
    """Return the id of the job from which a spec was read, or None for anything else."""
    if isinstance(given, NasJobSpec):
        return given._origin.job
    return None
