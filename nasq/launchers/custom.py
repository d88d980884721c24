"""The launcher for any function or program (the `custom` tool), and the choice of modules to preload."""

from nasq.launchers.base import Launch, Launcher, Request
from nasq.launchers.placeholders import filled_command
from nasq.runtime.script import python_arguments

ENTRYPOINT = "ENTRYPOINT"
"""As the first word of a command, it stands for that of the job's image."""


class Custom(Launcher):
    """The launcher for any function or program, with no setup for a particular framework.

    Each replica reads its rank and its peers' addresses from the `NASQ_*` environment variables.

    Subclass it to add a tool's environment variables in `launch`, or to change its `command`.
    """

    def launch(self, request: Request) -> Launch:
        """Return a `Launch` that runs `self.command(request)`, with no further environment variables."""
        return Launch(self.command(request))

    def command(self, request: Request) -> list[str]:
        """Build the command that runs the job's function or command.

        Args:
            request: The rank to be launched.

        Returns:
            The program and its arguments, with placeholders such as `{lr}` replaced by the trial's params,
            and its `flags`. A `.py` file, or the program `python`, runs under the tool's interpreter.
        """
        if request.job.command is None:
            return _function_command(request)
        program, *arguments = filled_command(request.job, request.params, request.space, request.placeholders)
        if program.endswith(".py"):
            return [request.python, program, *arguments]
        if program == "python":
            program = request.python
        return [program, *arguments]


def modules_to_preload(launcher: Launcher, request: Request, launch: Launch) -> list[str] | None:
    """Return the modules to import in advance in this trial's fork server.

    Return None if the trial cannot be forked, and must start a new interpreter.
    """
    job, command = request.job, launch.command or [""]
    if job.preload is False or job.image or job.prepare or request.world_size > 1 or launch.servers:
        return None
    if job.command:
        can_fork = bool(job.preload and command[0] == request.python and python_arguments(command))
    else:
        can_fork = command == _function_command(request)
    if not can_fork:
        return None
    # The job's modules come first, since they may set variables that the tool's libraries read on import.
    return list(dict.fromkeys([*job.preload, *launcher.preload]))


def _function_command(request: Request) -> list[str]:
    """Return the command that calls the job's function."""
    return [request.python, "-m", "nasq.runtime", str(request.job.function)]
