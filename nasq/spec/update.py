"""The rules for changing a job's spec, while it runs or when it is resumed."""

from datetime import UTC, datetime, timedelta
from typing import Any

from nasq.errors import InputError
from nasq.spec.job import NasJobSpec
from nasq.spec.values import fingerprint

_FIXED_FIELDS = (
    "space",
    "baseline",
    "metric",
    "objectives",
    "constraints",
    "algorithm",
    "seed",
    "warm_start",
)


def apply_update(current: NasJobSpec, new: NasJobSpec) -> NasJobSpec:
    """Return the spec that replaces `current`, after checking the changes in `new`.

    A change that would alter the meaning of the job's existing trials raises an InputError.
    """
    before, after = current.model_dump(mode="json"), new.model_dump(mode="json")
    for field in _FIXED_FIELDS:
        if fingerprint(before[field]) != fingerprint(after[field]):
            raise InputError(
                f"update: {field} differs from the job's, and cannot be changed; submit a new job"
            )
    if current.learns_space != new.learns_space:
        raise InputError("update: search.job.protocol cannot change to or from optuna; submit a new job")
    if current.train and not new.train:
        raise InputError("update: train is missing, and a job cannot lose its train stage")
    if (current.measure and current.measure.input) != (new.measure and new.measure.input):
        raise InputError(
            "update: a job cannot gain or lose a measure stage, or change its input; submit a new job"
        )
    # The current space keeps the order of the decisions.
    return new.model_copy(update={"space": current.space, "owner": new.owner or current.owner})


def check_scores_comparable(job: str, current: NasJobSpec, new: NasJobSpec) -> None:
    """Raise an InputError if an update changes what the search's scores mean, as more epochs would."""
    for field in ("args", "command"):
        if fingerprint(getattr(current.search.job, field)) != fingerprint(getattr(new.search.job, field)):
            raise _incomparable(job, f"search.job.{field}")


def check_same_data(job: str, current: NasJobSpec, new: NasJobSpec) -> None:
    """Raise an InputError if other data now has one of the job's names."""
    for name, data in new.data.items():
        before = current.data.get(name)
        if before and before.digest != data.digest:
            raise _incomparable(job, f"data.{name}")


def _incomparable(job: str, field: str) -> InputError:
    return InputError(
        f"update: {field} differs from the job's, so new scores would compete with old ones that mean "
        f'something else. Submit a new job with `warm_start: "{job}"`, or give --keep-scores if they '
        "still compare"
    )


def with_limits(
    current: NasJobSpec,
    *,
    parallel: int | None = None,
    max_trial_count: int | None = None,
    priority: int | None = None,
    deadline: Any = None,
    max_gpu_hours: float | None = None,
) -> NasJobSpec:
    """Return a running job's spec with other limits. Those that are None stay as they are.

    A deadline that is a duration counts from now. Raises InputError if a value is invalid.
    """
    data = current.model_dump()
    of_search = {"max_parallel_trial_count": parallel, "max_trial_count": max_trial_count}
    of_job = {"priority": priority, "deadline": deadline, "max_gpu_hours": max_gpu_hours}
    for part, changes in ((data["search"], of_search), (data, of_job)):
        part.update({name: value for name, value in changes.items() if value is not None})
    spec = NasJobSpec.checked(data)
    if deadline is not None:
        if isinstance(spec.deadline, float):
            spec.deadline = datetime.now(UTC) + timedelta(seconds=spec.deadline)
        spec.check_deadline()
    return spec
