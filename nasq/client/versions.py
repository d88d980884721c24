"""Find out which stages of a job an update changes, and so gives a new version."""

from typing import Any

from nasq.job_code.bundle import Bundle
from nasq.job_code.job_files import is_job_file_or_log
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.trial import TrialJobSpec
from nasq.spec.values import fingerprint


def changed_stages(old: NasJobSpec, new: NasJobSpec, changed_files: list[str]) -> list[StageName]:
    """Return the stages whose code, data or `job` block differs. A new stage is not among them."""
    changed = []
    has_other_data = _digests(old) != _digests(new)
    for name, job in old.stages().items():
        before, after = _block(job), _block(new.stages()[name])
        for block in (before, after):  # an older job has false where its file has nothing
            block["exclusive"] = bool(block["exclusive"])
        if changed_files or has_other_data or fingerprint(before) != fingerprint(after):
            changed.append(name)
    return changed


def _digests(spec: NasJobSpec) -> dict[str, str | None]:
    return {name: data.digest for name, data in spec.data.items()}


def _block(job: TrialJobSpec) -> dict[str, Any]:
    """Return a `job` block as its user wrote it. Its environment's name only follows from the code."""
    return job.model_dump(mode="json", exclude={"environment_digest"})


def changed_code_files(old: Bundle, new: Bundle) -> list[str]:
    """Return the names of the files that differ, or are in only one bundle.

    Job files are left out. One usually lies in the code folder, and a new deadline in it changes no trial.
    So are logs and notes, such as the output of `nasq run` itself.
    """
    before, after = (dict(zip(each.names(), each.read(each.names()), strict=True)) for each in (old, new))
    changed = []
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) == after.get(name) or name.lower().endswith(".md"):
            continue
        if not all(is_job_file_or_log(name, files[name]) for files in (before, after) if name in files):
            changed.append(name)
    return changed
