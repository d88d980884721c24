"""Find likely mistakes in a valid job. They are not errors: workers may have what this machine lacks."""

import logging
import re
import time
from collections.abc import Iterator
from datetime import datetime
from importlib.util import find_spec
from random import Random

from nasq.errors import did_you_mean
from nasq.launchers.flags import UnsendableError
from nasq.launchers.placeholders import OWN_NAMES, filled_command, likely_placeholders, presence
from nasq.launchers.registry import launchers
from nasq.runtime.script import python_arguments
from nasq.spec.distributions import Float, Int
from nasq.spec.job import NasJobSpec
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.trial import TrialJobSpec
from nasq.spec.values import Params, flatten

log = logging.getLogger(__name__)

_SAMPLES = 30


def warn_of_likely_mistakes(spec: NasJobSpec) -> None:
    for mistake in dict.fromkeys(likely_mistakes(spec)):
        log.warning("Warning: %s", mistake)


def likely_mistakes(spec: NasJobSpec) -> Iterator[str]:
    left = spec.deadline
    if isinstance(left, datetime):
        left = left.timestamp() - time.time()
    if left and spec.timeout and spec.timeout < left:
        yield "timeout: comes before the deadline, so it may fail the job before its last trainings end"
    if spec.measures_first and spec.measure_limit < (spec.search.max_trial_count or 0):
        yield "measure.max_trial_count: is below search.max_trial_count, so the search will end early"
    yield from _in_space(spec.space, "space")
    if spec.learns_space and not spec.search.early_stopping:
        source = _source_of(spec, str(spec.search.job.function)) or ""
        name = str(spec.search.job.function).partition(":")[2]
        if re.search(
            r"should_prune|PruningCallback", re.split(r"\n(?=\w)", source.partition(f"def {name}(")[2])[0]
        ):
            yield "search.early_stopping: is not set, so the objective's should_prune() is always false"
    for stage, job in spec.stages().items():
        if job.tool not in launchers():
            hint = did_you_mean(job.tool, launchers())
            yield f"{stage}.job.tool: no launcher for {job.tool} is installed here; {hint}"
        if job.function and (cause := _why_not_found(spec, job.function)) and not job.requirements:
            yield f"{stage}.job.function: {cause}"
        if job.command and job.protocol == "nasq":
            yield from (f"{stage}.job.command: {mistake}" for mistake in _in_command(spec, job, job.command))
        if stage == "train" and _saves_no_model(spec, job):
            yield "train.job.command: has no {nasq.output_dir}, and a model saved elsewhere is not kept"
        if job.protocol in ("nasq", "optuna") and not spec.learns_space:
            yield from (f"{stage}.job.{mistake}" for mistake in _in_placeholders(spec.space, job))


def _in_space(node: Node, path: str) -> Iterator[str]:
    """Find the ranges whose step was meant as a factor, as KerasTuner takes it on a log scale."""
    if isinstance(node, Space | Branch):
        children = node.root if isinstance(node, Space) else node.options
        for name, child in children.items():
            yield from _in_space(child, f"{path}.{name}")
    elif isinstance(node, Repeat):
        yield from _in_space(node.of, f"{path}.of")
    elif isinstance(node, Int | Float) and node.step and node.low < node.high:
        values = [
            node.low * node.step**power for power in range(12 if 1 < node.step < 1e9 and node.low > 0 else 0)
        ]
        listed = [f"{value:.12g}" for value in values if value <= node.high * (1 + 1e-9)]
        advice = f"to multiply by it, list the {len(listed)} values: [{', '.join(listed)}]"
        could_be_factor = 1 < len(listed) < len(values)
        if node.count() == 1:
            advice = advice if could_be_factor else "make the step smaller, or leave it out"
            cause = f"since step {node.step:g} is added to it"
            yield f"{path}: has only one value, {node.low:g}, {cause}; {advice}"
        elif node.log and could_be_factor and float(listed[-1]) == node.high and node.step != node.low:
            yield f"{path}: step {node.step:g} is added, also with `log`; {advice}"


def _script_name(job: TrialJobSpec) -> str | None:
    """Return the Python script that a stage's command runs, if it should be in the code folder."""
    words = job.command or [""]
    name = (python_arguments(words if words[0] == "python" else ["python", *words]) or [""])[0]
    is_local = name.endswith(".py") and not (name.startswith(("/", "~")) or "{" in name or job.prepare)
    return name if is_local else None


def _saves_no_model(spec: NasJobSpec, job: TrialJobSpec) -> bool:
    """Whether a script that was not written for nasq is not told of the trial's output folder."""
    script = spec.code.expanduser() / (_script_name(job) or "")
    if job.protocol != "nasq" or not job.metric_patterns or not script.is_file():
        return False
    said = " ".join([*(job.command or ()), script.read_text(errors="replace")])
    return not re.search(r"nasq\.output_dir|NASQ_OUTPUT_DIR|(import|from) nasq", said)


def _in_command(spec: NasJobSpec, job: TrialJobSpec, words: list[str]) -> Iterator[str]:
    """Find a script that is missing, or that seems to get none of the parameters."""
    if not (name := _script_name(job)):
        return
    if not (script := spec.code.expanduser() / name).is_file():
        known = sorted(path.name for path in script.parent.glob("*.py"))
        yield f"the code folder has no {name}" + (
            f"; {did_you_mean(script.name, known):.300}" if known else ""
        )
    elif job.metric_patterns and not job.flags and spec.space_size != 1:
        named = {each for word in words for each in likely_placeholders(word)} - set(OWN_NAMES)
        if not named and not re.search(r"NASQ_PARAMS|current_trial", script.read_text(errors="replace")):
            yield f"{name} seems to get none of the parameters; add `flags: argparse`, or placeholders"


def _in_placeholders(space: Space, job: TrialJobSpec) -> Iterator[str]:
    for field, words in (("env", job.env.values()), ("prepare", job.prepare or ())):
        for name in (name for word in words for name in likely_placeholders(word)):
            if name in OWN_NAMES or presence(space, name) != "never":
                yield f"{field}: {{{name}}} stays as it is, since only `command` has placeholders"
    if not job.command:
        return
    rng = Random(0)
    samples: list[Params] = [space.sample(rng) for _ in range(_SAMPLES)]
    for name in (name for word in job.command for name in likely_placeholders(word)):
        if (found := "always" if name in OWN_NAMES else presence(space, name)) == "never":
            known = dict.fromkeys([*(path for params in samples for path in flatten(params)), *OWN_NAMES])
            hint = did_you_mean(name, known)
            yield f"command: {{{name}}} names no parameter, so it stays as it is; {hint:.300}"
        elif found == "sometimes" and not job.flags:
            yield f"command: {{{name}}} stays as it is in trials that lack it; `flags` would drop it"
    for params in samples if job.flags else ():
        try:
            filled_command(job, params, space, {})
        except UnsendableError as error:
            yield f"flags: {error}"


def _source_of(spec: NasJobSpec, function: str) -> str | None:
    """Read the module of `function`. It is not imported, because its libraries may be only on the workers."""
    file = spec.code.expanduser() / f"{function.partition(':')[0].replace('.', '/')}.py"
    return file.read_text(errors="replace") if file.is_file() else None


def _why_not_found(spec: NasJobSpec, function: str) -> str | None:
    """Explain why `function`, given as `MODULE:NAME`, seems to be missing, or return None."""
    module, _, name = function.partition(":")
    top, name = module.partition(".")[0], name.partition(".")[0]
    if (text := _source_of(spec, function)) is not None:
        if not re.search(rf"\b{name}\b|import \*|def __getattr__", text):
            known = re.findall(r"(?m)^def +([^ (]+)", text)
            return f"{module.rpartition('.')[2]}.py has no {name!r}; {did_you_mean(name, known)}"
    elif top == "__main__" or not ((spec.code.expanduser() / top).is_dir() or find_spec(top)):
        return f"the code folder has no {top}.py, so the workers must have {top} installed"
    return None
