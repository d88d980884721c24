"""Find likely mistakes in a valid job. They are not errors: workers may have what this machine lacks."""

import re
import time
from collections.abc import Iterator
from datetime import datetime
from random import Random

from nasq.checks.code_mistakes import mistakes_in_code
from nasq.errors import did_you_mean
from nasq.launchers.flags import UnsendableError
from nasq.launchers.placeholders import filled_command, likely_placeholders, own_names, presence
from nasq.launchers.registry import launchers
from nasq.spec.distributions import Float, Int
from nasq.spec.job import NasJobSpec
from nasq.spec.space import Branch, Node, Repeat, Space
from nasq.spec.trial import TrialJobSpec
from nasq.spec.values import Params, flatten

_SAMPLES = 30
_VARIABLE = re.compile(r"\$\{\w+\}|^\$[A-Za-z_]\w*(?=$|[:/])")


def likely_mistakes(spec: NasJobSpec) -> Iterator[str]:
    left = spec.deadline
    if isinstance(left, datetime):
        left = left.timestamp() - time.time()
    if left and spec.timeout and spec.timeout < left:
        yield "timeout: comes before the deadline, so it may fail the job before its last trainings end"
    if spec.measures_first and spec.measure_limit < (spec.search.max_trial_count or 0):
        yield "measure.max_trial_count: is below search.max_trial_count, so the search will end early"
    for index, objective in enumerate(spec.objectives):
        if objective.use == "best" and spec.metric.use != "best":
            yield f"objectives.{index}.use: has no effect, since metric.use chooses a result's step"
    yield from _in_space(spec.space, "space")
    for stage, job in spec.stages().items():
        if job.tool not in launchers():
            hint = did_you_mean(job.tool, launchers())
            yield f"{stage}.job.tool: no launcher for {job.tool} is installed here; {hint}"
        yield from mistakes_in_code(spec, stage)
        for name, value in job.env.items():
            variable = _VARIABLE.search(value)
            if variable:
                yield (
                    f"{stage}.job.env.{name}: {variable[0]} stays as it is; to give trials a variable of "
                    "yours, list its name in the job's `secrets`"
                )
        if job.protocol in ("nasq", "optuna") and not spec.learns_space:
            yield from (f"{stage}.job.{mistake}" for mistake in _in_placeholders(spec, job))


def _in_space(node: Node, path: str) -> Iterator[str]:
    """Find the ranges whose step was meant as a factor, as KerasTuner takes it on a log scale."""
    if isinstance(node, Space | Branch):
        children = node.root if isinstance(node, Space) else node.options
        for name, child in children.items():
            yield from _in_space(child, f"{path}.{name}")
    elif isinstance(node, Repeat):
        yield from _in_space(node.of, f"{path}.of")
    elif isinstance(node, Int | Float) and node.step and node.low < node.high:
        values = []
        if 1 < node.step < 1e9 and node.low > 0:
            values = [node.low * node.step**power for power in range(12)]
        listed = [f"{value:.12g}" for value in values if value <= node.high * (1 + 1e-9)]
        advice = f"to multiply by it, list the {len(listed)} values: [{', '.join(listed)}]"
        could_be_factor = 1 < len(listed) < len(values)
        if node.count() == 1:
            if not could_be_factor:
                advice = "make the step smaller, or leave it out"
            cause = f"since step {node.step:g} is added to it"
            yield f"{path}: has only one value, {node.low:g}, {cause}; {advice}"
        elif node.log and could_be_factor and float(listed[-1]) == node.high and node.step != node.low:
            yield f"{path}: step {node.step:g} is added, also with `log`; {advice}"


def _in_placeholders(spec: NasJobSpec, job: TrialJobSpec) -> Iterator[str]:
    space, own = spec.space, own_names(spec.data)
    for field, words in (("env", job.env.values()), ("prepare", job.prepare or ())):
        for name in (name for word in words for name in likely_placeholders(word)):
            if name in own or presence(space, name) != "never":
                yield f"{field}: {{{name}}} stays as it is, since only `command` has placeholders"
    if not job.command:
        return
    rng = Random(0)
    samples: list[Params] = [space.sample(rng) for _ in range(_SAMPLES)]
    for name in (name for word in job.command for name in likely_placeholders(word)):
        if name in own:
            found = "always"
        else:
            found = presence(space, name)
        if found == "never":
            known = dict.fromkeys([*(path for params in samples for path in flatten(params)), *own])
            hint = did_you_mean(name, known)
            yield f"command: {{{name}}} names no parameter, so it stays as it is; {hint:.300}"
        elif found == "sometimes" and not job.flags:
            yield f"command: {{{name}}} stays as it is in trials that lack it; `flags` would drop it"
    if not job.flags:
        return
    for params in samples:
        try:
            filled_command(job, params, space, {})
        except UnsendableError as error:
            yield f"flags: {error}"
