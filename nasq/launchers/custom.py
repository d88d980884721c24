"""Any function or program, as one process."""

import json
import re

from nasq.launchers.launcher import Launch, Request
from nasq.spec.values import flatten


class Custom:
    modules: tuple[str, ...] = ()

    def launch(self, request: Request) -> Launch:
        return Launch(command_line(request))


def command_line(request: Request) -> list[str]:
    if request.job.command is None:
        return [request.python, "-m", "nasq.runtime", str(request.job.function), request.metric]
    values = flatten(request.params)

    def fill(placeholder: re.Match[str]) -> str:
        value = values.get(placeholder[1], placeholder[0])
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    program, *arguments = (re.sub(r"\{([^{}]+)\}", fill, part) for part in request.job.command)
    return [request.python if program == "python" else program, *arguments]
