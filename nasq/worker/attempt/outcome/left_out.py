"""Tell the user when a trial fails for lack of a file that was not sent with the job's code."""

import re
from collections.abc import Iterable

from nasq.model.lease import Lease
from nasq.model.progress import Outcome
from nasq.worker.context import WorkerContext

_NOT_FOUND = re.compile(
    r"no such file|not ?found|does ?n.t exist|no module named|(can|could)( ?no|n.)t (find|open)",
    re.IGNORECASE,
)


def with_left_out_files(context: WorkerContext, lease: Lease, failure: Outcome, output: str) -> Outcome:
    """Return `failure`, with a hint if its reason or `output` misses a file that was not sent."""
    lines = list(filter(_NOT_FOUND.search, [failure.reason or "", *output.splitlines()]))
    if not lines:
        return failure
    left_out = context.retry(context.ledger.read.code_version, lease.job).left_out
    name = first_mentioned(left_out, "\n".join(lines))
    if not name:
        return failure
    hint = f"{name} was not sent with the job's code, since {left_out[name]}"
    return failure.model_copy(update={"reason": f"{failure.reason}; {hint}"})


def first_mentioned(paths: Iterable[str], text: str) -> str | None:
    """Return the first of some paths in the code folder that `text` names, as a path or as a module."""
    for path in paths:
        name = path.rstrip("/")
        module = name.removesuffix(".py").replace("/", ".")
        as_path = rf"(^|['\"`=(]|: |\./|/code/|\s(?=\S*[./]\w)){re.escape(name)}(?![\w-]|\.\w)"
        as_module = f"named '{re.escape(module)}'"
        if re.search(f"{as_path}|{as_module}", text, re.MULTILINE):
            return path
    return None
