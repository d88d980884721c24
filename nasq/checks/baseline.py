"""Check that each stage of a job can be given its baseline, which need not be in the space."""

from nasq.errors import InputError
from nasq.launchers.placeholders import likely_placeholders, presence
from nasq.spec.job import NasJobSpec
from nasq.spec.values import flatten


def check_baseline(spec: NasJobSpec) -> None:
    """Raise InputError if a stage needs a value that the baseline does not have."""
    if spec.baseline is None:
        return
    given = flatten(spec.baseline)
    for stage, job in spec.stages().items():
        if job.protocol == "vertex":
            try:
                spec.space.architecture(spec.baseline, "baseline")
            except InputError as error:
                raise InputError(f"{error}; with `protocol: vertex`, it must be in the space") from None
        if job.flags:
            continue
        for name in (name for word in job.command or [] for name in likely_placeholders(word)):
            if name not in given and presence(spec.space, name) == "always":
                raise InputError(
                    f"baseline: has no {name}, which {stage}.job.command needs for {{{name}}}; give it, or "
                    "use `flags`, with which the script's own default applies"
                )
