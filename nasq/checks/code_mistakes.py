"""Find likely mistakes by reading a job's code. It is not imported: only workers may have its libraries."""

import re
from collections.abc import Iterator
from importlib.util import find_spec

from nasq.errors import did_you_mean
from nasq.launchers.placeholders import likely_placeholders, own_names
from nasq.runtime.script import python_arguments
from nasq.spec.job import NasJobSpec, StageName
from nasq.spec.trial import TrialJobSpec


def mistakes_in_code(spec: NasJobSpec, stage: StageName) -> Iterator[str]:
    """Yield the likely mistakes in a stage's function or script, each with the field that it concerns."""
    job = spec.stages()[stage]
    if not job.gpu_count and _chooses_a_gpu(spec, job):
        yield f"{stage}.job.gpus: is 0, so the code runs on the CPU although it sets CUDA_VISIBLE_DEVICES"
    if job.function:
        if (
            stage == "search"
            and spec.learns_space
            and not spec.search.early_stopping
            and _prunes(spec, job.function)
        ):
            yield "search.early_stopping: is not set, so the objective's should_prune() is always false"
        if not job.requirements:
            cause = _why_not_found(spec, job.function)
            if cause:
                yield f"{stage}.job.function: {cause}"
    elif job.protocol == "nasq":
        name = _script_name(job)
        if name:
            yield from (f"{stage}.job.command: {mistake}" for mistake in _in_script(spec, stage, name))


def _chooses_a_gpu(spec: NasJobSpec, job: TrialJobSpec) -> bool:
    """Whether a stage's command, or the file of its function or script, names a GPU by its index."""
    module = job.function or (_script_name(job) or "").removesuffix(".py")
    text = " ".join([*(job.command or ()), _source_of(spec, module) or ""])
    return bool(re.search(r"(?m)^[^#\n]*CUDA_VISIBLE_DEVICES[\"'\] ]*=[\"' ]*\d", text))


def _script_name(job: TrialJobSpec) -> str | None:
    """Return the Python script that a stage's command runs, if it should be in the code folder."""
    if not job.command or job.prepare:
        return None
    words = job.command
    if words[0] != "python":
        words = ["python", *words]
    arguments = python_arguments(words)
    if not arguments:
        return None
    name = arguments[0]
    if not name.endswith(".py") or name.startswith(("/", "~")) or "{" in name:
        return None
    return name


def _in_script(spec: NasJobSpec, stage: StageName, name: str) -> Iterator[str]:
    """Find a script that is missing, gets none of the parameters, or is not told where to save its model."""
    job, script = spec.stages()[stage], spec.code.expanduser() / name
    if not script.is_file():
        known = sorted(path.name for path in script.parent.glob("*.py"))
        hint = ""
        if known:
            hint = f"; {did_you_mean(script.name, known):.300}"
        yield f"the code folder has no {name}{hint}"
        return
    if not job.metric_patterns:  # it was written for nasq
        return
    command, source = " ".join(job.command or ()), script.read_text(errors="replace")
    named = {each for word in job.command or () for each in likely_placeholders(word)}
    named -= set(own_names(spec.data))
    if not (job.flags or named or spec.space_size == 1 or re.search(r"NASQ_PARAMS|current_trial", source)):
        yield f"{name} seems to get none of the parameters; add `flags: argparse`, or placeholders"
    keeps_model = re.search(r"nasq\.output_dir|NASQ_OUTPUT_DIR|(import|from) nasq", f"{command} {source}")
    if stage == "train" and not keeps_model:
        yield "has no {nasq.output_dir}, and a model saved elsewhere is not kept"


def _prunes(spec: NasJobSpec, objective: str) -> bool:
    """Whether the body of an Optuna objective, given as `MODULE:NAME`, asks whether it should be pruned."""
    rest = (_source_of(spec, objective) or "").partition(f"def {objective.partition(':')[2]}(")[2]
    body = re.split(r"\n(?=\w)", rest)[0]
    return bool(re.search(r"should_prune|PruningCallback", body))


def _source_of(spec: NasJobSpec, function: str) -> str | None:
    """Read the module of `function`, or return None if the code folder lacks it."""
    file = spec.code.expanduser() / f"{function.partition(':')[0].replace('.', '/')}.py"
    if not file.is_file():
        return None
    return file.read_text(errors="replace")


def _why_not_found(spec: NasJobSpec, function: str) -> str | None:
    """Explain why `function`, given as `MODULE:NAME`, seems to be missing, or return None."""
    module, _, name = function.partition(":")
    top, name = module.partition(".")[0], name.partition(".")[0]
    text = _source_of(spec, function)
    if text is not None:
        if not re.search(rf"\b{name}\b|import \*|def __getattr__", text):
            known = re.findall(r"(?m)^def +([^ (]+)", text)
            return f"{module.rpartition('.')[2]}.py has no {name!r}; {did_you_mean(name, known)}"
    elif top == "__main__" or not ((spec.code.expanduser() / top).is_dir() or find_spec(top)):
        return f"the code folder has no {top}.py, so the workers must have {top} installed"
    return None
