"""What resuming a job may change."""

from nasq.errors import InputError
from nasq.spec.job import NasJobSpec
from nasq.spec.values import fingerprint


def updated(current: NasJobSpec, new: NasJobSpec) -> NasJobSpec:
    """`new`, if the trials that the job already has still mean the same under it."""
    before, after = current.model_dump(mode="json"), new.model_dump(mode="json")
    for field in ("space", "metric", "constraints", "algorithm", "seed", "warm_start"):
        if fingerprint(before[field]) != fingerprint(after[field]):
            raise InputError(
                f"update: {field} differs from the job's, and cannot be changed; submit a new job"
            )
    if current.train and not new.train:
        raise InputError("update: train is missing, and a job cannot lose its train stage")
    return new.model_copy(update={"space": current.space})  # with its names in their old order
