"""The rules for changing a job's spec when the job is resumed."""

from nasq.errors import InputError
from nasq.spec.job import NasJobSpec
from nasq.spec.values import fingerprint


def apply_update(current: NasJobSpec, new: NasJobSpec) -> NasJobSpec:
    """Return the spec that replaces `current`, after checking the changes in `new`.

    A change that would alter the meaning of the job's existing trials raises an InputError.
    """
    before, after = current.model_dump(mode="json"), new.model_dump(mode="json")
    for field in ("space", "metric", "constraints", "algorithm", "seed", "warm_start"):
        if fingerprint(before[field]) != fingerprint(after[field]):
            raise InputError(
                f"update: {field} differs from the job's, and cannot be changed; submit a new job"
            )
    if current.train and not new.train:
        raise InputError("update: train is missing, and a job cannot lose its train stage")
    return new.model_copy(update={"space": current.space})  # keeps the order of the decisions
