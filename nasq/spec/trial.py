"""How one trial runs: its tool, its code and the hardware that it needs."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from nasq.runtime.script import python_arguments
from nasq.spec.fields import Count, Duration, Integer, Text, one_of, refuse
from nasq.spec.resources import ResourceRequest
from nasq.spec.tools import ToolType
from nasq.spec.values import Json

Protocol = Literal["nasq", "optuna", "vertex", "batchai"]
Flags = Literal["argparse", "hydra"]

_OLDEST_PYTHON = 8


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def check_settable(name: str, place: str | int) -> None:
    """Refuse the name of a variable that a job cannot give to its trials."""
    if not name or "=" in name or "\0" in name:
        refuse("not the name of an environment variable", place)
    if name.startswith("NASQ_"):
        refuse("NASQ_ variables are set by the worker", place)
    if name == "CUDA_VISIBLE_DEVICES":
        refuse("the worker sets this; ask for GPUs with gpus", place)


def _is_forkable(command: list[str]) -> bool:
    return command[0].endswith(".py") or (command[0] == "python" and python_arguments(command) is not None)


class TrialJobSpec(ResourceRequest):
    """The code that each trial of a stage runs, and the resources that it needs.

    Give either `function` or `command`.

    Attributes:
        tool: The framework. It determines which workers can run the trial, and how the replicas connect.
        replicas: How many processes train together. Each takes one slot, a worker's capacity for one trial.
        gpus: The GPUs for each replica: a whole number on one machine, or a fraction of one GPU if below 1.
        gpu_memory: The GPU memory that each replica books, such as `"6GB"`, in place of `gpus`. With `gpus`,
            the least that each GPU must have free. It reads back as bytes.
        accelerator: Some words of the GPU model's name, such as `h100`, or a list of such names. By default,
            any GPU.
        labels: The labels that a worker must have, all of them.
        exclusive: Whether no other trial may run on the same machine meanwhile. By default, a trial has its
            machine to itself only for a timing that must be exact.
        cpus: The cores that each replica books. Its libraries start as many threads.
        memory: The main memory that each replica books, such as `"16GB"`. It reads back as bytes.
        image: The container image in which the trial runs. It needs a worker with `--containers`.
        args: Values that every trial of the stage finds in `trial.args`.
        env: Environment variables, on top of the worker's.

    Raises:
        pydantic.ValidationError: If a field is unknown or has a bad value.
    """

    exclusive: bool | None = None  # type: ignore[assignment]
    function: str | None = None
    """The function that runs a trial, as `module:name`. It is called with the trial object.

    In Python, you may give the function itself.
    """
    command: Annotated[list[Text], Field(min_length=1)] | None = None
    flags: Flags | None = None
    """The form in which each active parameter is appended to `command`."""
    requirements: Text | None = None
    """A requirements file or `pyproject.toml` in the job's code, from which workers build an environment."""
    python: Text | None = None
    """The version of Python for `requirements`, such as `"3.12"`."""
    protocol: Annotated[Protocol, one_of(*get_args(Protocol))] = "nasq"
    """The convention by which the code receives its parameters and reports its metrics."""
    prepare: Annotated[list[Text], Field(min_length=1)] | None = None
    """A command that each replica runs before the trial's own code."""
    args: dict[str, Json] = {}
    env: dict[str, Text] = {}
    preload: list[str] | Literal[False] = []
    """Modules to import once, in a process from which the trials of Python code are then forked.

    With False, each trial starts in a new Python process.
    """
    metric_patterns: dict[str, str] = {}
    """Metric names, each with a regular expression whose one group finds its value in the output."""
    parameter_servers: Annotated[Integer, Field(ge=0, le=64)] = 0
    """The number of TensorFlow parameter servers that nasq runs for each trial.

    nasq then also runs a TensorFlow worker server for each replica, and the job's own code is the chief.
    """
    timeout: Duration | None = None
    """The time limit of one attempt (one run of a trial), in seconds."""
    stall_timeout: Duration | None = None
    """The seconds with no output and no report after which a trial is stopped and run again.

    By default, nasq goes by the silences of other trials, and allows more after each restart.
    """
    max_attempts: Count = 3
    """The trial fails once this many of its runs have been lost because their worker was lost."""

    @field_validator("function", mode="before")
    @classmethod
    def _importable(cls, function: Any) -> Any:
        if callable(function):
            function = f"{function.__module__}:{getattr(function, '__qualname__', '<object>')}"
        if not isinstance(function, str):
            return function
        module, _, name = function.partition(":")
        if module == "__main__" or "<" in name:
            raise ValueError(
                "workers cannot import a function from __main__, a notebook cell, a lambda or another "
                'function; move it to the top of a file such as model.py and give "model:train"'
            )
        if module.endswith(".py") or not _is_dotted(f"{module}.{name}"):
            raise ValueError(f'{function!r} is not "module:name"; for train in model.py, give "model:train"')
        return function

    @field_validator("command", "prepare", mode="before")
    @classmethod
    def _no_shell(cls, command: Any) -> Any:
        if isinstance(command, str):
            raise ValueError("a command runs without a shell; give a list, as in [python, train.py]")
        return command

    @field_validator("preload", mode="plain", json_schema_input_type=list[str] | Literal[False])
    @classmethod
    def _modules(cls, preload: Any) -> Any:
        if preload is False:
            return False
        if not isinstance(preload, list | tuple):
            raise ValueError("give a list of modules, as in [numpy, pandas], or false")
        for index, name in enumerate(preload):
            if not isinstance(name, str) or name.endswith(".py") or not _is_dotted(name):
                refuse(f"{name!r} is not a module's name, such as sklearn.datasets", index)
        return list(preload)

    @field_validator("flags", mode="before")
    @classmethod
    def _known_flags(cls, given: Any) -> Any:
        if given is None:
            return None
        return one_of(*get_args(Flags)).func(given)  # type: ignore[call-arg]

    @field_validator("requirements", mode="before")
    @classmethod
    def _one_file(cls, given: Any) -> Any:
        if isinstance(given, list | tuple):
            raise ValueError("give a file, such as requirements.txt, and list the packages in that")
        return given

    @field_validator("requirements")
    @classmethod
    def _inside_the_code(cls, given: str | None) -> str | None:
        if not given:
            return given
        path = PurePosixPath(given)
        if path.is_absolute() or ".." in path.parts:
            raise ValueError("give a path inside the job's code folder, which is all that workers get")
        return str(path)

    @field_validator("python")
    @classmethod
    def _version(cls, given: str | None) -> str | None:
        if given is not None and not re.fullmatch(r"3\.\d{1,2}(\.\d{1,2})?", given, re.ASCII):
            raise ValueError(f'expected a version such as "3.12", not {given!r:.80}')
        if given and int(given.split(".")[1]) < _OLDEST_PYTHON:
            raise ValueError(
                f'trials need Python 3.{_OLDEST_PYTHON} or newer, not {given}; write 3.10 as "3.10"'
            )
        return given

    @field_validator("env")
    @classmethod
    def _settable(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            check_settable(name, name)
        return env

    @field_validator("metric_patterns")
    @classmethod
    def _one_group_each(cls, patterns: dict[str, str]) -> dict[str, str]:
        for name, pattern in patterns.items():
            try:
                groups = re.compile(pattern).groups
            except (re.error, OverflowError) as error:
                refuse(f"not a regular expression: {error}", name)
            if groups != 1:
                refuse(rf"needs one group around the value, as in 'acc=(\S+)', but has {groups}", name)
        return patterns

    @model_validator(mode="after")
    def _servers_are_tensorflows(self) -> Self:
        if self.parameter_servers and self.tool != ToolType.TENSORFLOW:
            refuse(f"only tensorflow has these, and the tool is {self.tool}", "parameter_servers")
        return self

    @model_validator(mode="after")
    def _python_is_for_requirements(self) -> Self:
        if self.python and not self.requirements:
            refuse("is the version for `requirements`, which the job lacks; add that file", "python")
        return self

    @model_validator(mode="after")
    def _function_or_command(self) -> Self:
        if (self.function is None) == (self.command is None):
            cause = "give either function or command"
            if self.function:
                cause += ", not both"
            raise ValueError(cause)
        if self.function and self.protocol not in ("nasq", "optuna"):
            refuse(f"{self.protocol} is for a command, not a function", "protocol")
        if self.command and self.protocol == "optuna":
            refuse(
                'optuna is for a function; name the objective, as in function: "train:objective"', "protocol"
            )
        if self.flags and (self.function or self.protocol != "nasq"):
            refuse("is for a command with nasq's own protocol", "flags")
        if self.command and self.preload and not _is_forkable(self.command):
            refuse("only a function, `python SCRIPT.py` or `python -m MODULE` can be forked", "preload")
        return self

    @property
    def has_own_environment(self) -> bool:
        return bool(self.requirements or self.image)

    @property
    def resources(self) -> ResourceRequest:
        """The fields that the scheduler needs to place a trial."""
        fields = {name: getattr(self, name) for name in ResourceRequest.model_fields}
        if self.has_own_environment and not self.environment_digest:  # it is not yet submitted
            fields["environment_digest"] = "0" * 16
        return ResourceRequest(**fields | {"exclusive": bool(self.exclusive)})
