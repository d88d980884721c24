"""How one trial runs: its tool, its code and the hardware that it needs."""

import re
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from nasq.spec.fields import Count, Duration, Integer, Text, one_of, refuse
from nasq.spec.resources import ResourceRequest
from nasq.spec.tools import ToolType
from nasq.spec.values import Json

Protocol = Literal["nasq", "vertex", "batchai"]


def _is_dotted(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


class TrialJobSpec(ResourceRequest):
    """What the trials of one stage run, and what they need for it. Give `function` or `command`.

    Attributes:
        tool: The framework, which picks the workers and how ranks meet.
        replicas: How many ranks train together. Each takes a slot.
        gpus: For each replica, a number of whole GPUs on one machine, or below 1 a share of one GPU.
        accelerator: Some words of the GPU model's name, such as `h100`. By default, any GPU.
        args: Values that every trial of the stage finds in `trial.args`.
        env: Environment variables, on top of the worker's.

    Raises:
        pydantic.ValidationError: If a field is unknown or has a bad value.
    """

    function: str | None = None
    """`module:name`, called with the trial. From Python, the function itself will do."""
    command: Annotated[list[Text], Field(min_length=1)] | None = None
    protocol: Annotated[Protocol, one_of(*get_args(Protocol))] = "nasq"
    """How a command is given its trial and reports its metrics."""
    prepare: Annotated[list[Text], Field(min_length=1)] | None = None
    """A command that each rank runs first."""
    args: dict[str, Json] = {}
    env: dict[str, Text] = {}
    preload: list[str] | Literal[False] = []
    """Modules to import once, in the fork server that function trials start from. False: start cold."""
    metric_patterns: dict[str, str] = {}
    """Metric names, each with a regular expression whose one group finds its value in the output."""
    parameter_servers: Annotated[Integer, Field(ge=0, le=64)] = 0
    """With TensorFlow: nasq runs this many, and a worker server for each replica. The code is the chief."""
    timeout: Duration | None = None
    """The time limit of one attempt, in seconds."""
    max_attempts: Count = 3
    """The trial fails when this many of its attempts have been lost with their workers."""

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

    @field_validator("env")
    @classmethod
    def _settable(cls, env: dict[str, str]) -> dict[str, str]:
        for name in env:
            if not name or "=" in name or "\0" in name:
                refuse("not the name of an environment variable", name)
            if name.startswith("NASQ_"):
                refuse("NASQ_ variables are set by the worker", name)
            if name == "CUDA_VISIBLE_DEVICES":
                refuse("the worker sets this; ask for GPUs with gpus", name)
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
    def _function_or_command(self) -> Self:
        if (self.function is None) == (self.command is None):
            raise ValueError("give either function or command" + (", not both" if self.function else ""))
        if self.function and self.protocol != "nasq":
            refuse(f"{self.protocol} is for a command, not a function", "protocol")
        if self.command and self.preload:
            refuse("only a function can be forked; a command starts cold", "preload")
        return self

    @property
    def resources(self) -> ResourceRequest:
        """The part of this spec that the scheduler reads."""
        return ResourceRequest(
            tool=self.tool, replicas=self.replicas, gpus=self.gpus, accelerator=self.accelerator
        )
