"""Any function or program. Each replica finds its rank and its peers in the environment."""

import json
import re

from nasq.launchers.base import Launch, Launcher, Request
from nasq.spec.values import Params, flatten


class Custom(Launcher):
    def launch(self, request: Request) -> Launch:
        return Launch(self.command(request))

    def command(self, request: Request) -> list[str]:
        """The job's function or command, with its parameters filled in."""
        if request.job.command is None:
            return _call(request)
        program, *arguments = _filled(request.job.command, request.params)
        if program.endswith(".py"):
            return [request.python, program, *arguments]
        return [request.python if program == "python" else program, *arguments]


def preloaded(launcher: Launcher, request: Request, launch: Launch) -> list[str] | None:
    """What a template should import for this launch, or None if it is not to be forked."""
    wanted = request.job.preload
    if (
        wanted is False
        or request.job.prepare
        or request.world_size > 1
        or launch.servers
        or launch.command != _call(request)
    ):
        return None
    # The job's own come first, since they may set what the tool's libraries read.
    return list(dict.fromkeys([*wanted, *launcher.preload]))


def _call(request: Request) -> list[str]:
    return [request.python, "-m", "nasq.runtime", str(request.job.function), request.metric]


def _filled(command: list[str], params: Params) -> list[str]:
    values = flatten(params)

    def fill(placeholder: re.Match[str]) -> str:
        value = values.get(placeholder[1], placeholder[0])
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    return [re.sub(r"\{([^{}]+)\}", fill, part) for part in command]
