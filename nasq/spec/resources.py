"""What a trial asks of a fleet, and the queue that this puts it in."""

import math
import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from nasq.spec.fields import Integer, Real, Spec, refuse
from nasq.spec.tools import ToolType, accelerator_name

WHOLE_GPU = 1000
"""Shares of a GPU are booked in milli-GPUs."""


class ResourceRequest(Spec):
    """The tool, the slots and the GPUs that a trial needs."""

    tool: ToolType = ToolType.CUSTOM
    replicas: Annotated[Integer, Field(ge=1, le=1024)] = 1
    """How many ranks train together. Each takes a slot."""
    gpus: Annotated[Real, Field(ge=0, le=1024)] = 0
    """For each replica: whole GPUs on one machine, or below 1 a share of one."""
    accelerator: Annotated[str, AfterValidator(accelerator_name)] | None = None

    @field_validator("gpus")
    @classmethod
    def _whole_or_share(cls, gpus: float) -> float:
        if 0 < gpus < 1 / WHOLE_GPU or (gpus > 1 and not gpus.is_integer()):
            raise ValueError("give a whole number of GPUs, or a share of one from 0.001 to 1")
        return gpus

    @model_validator(mode="after")
    def _accelerator_has_gpus(self) -> Self:
        if self.accelerator and not self.gpus:
            refuse("is set, but gpus is 0; add gpus: 1", "accelerator")
        return self

    @property
    def queue(self) -> str:
        return queue_name(self.tool, self.accelerator or ("gpu" if self.gpus else "cpu"))

    @property
    def gpu_count(self) -> int:
        """How many GPUs a replica runs on. A share is on one."""
        return math.ceil(self.gpus)

    @property
    def milli_gpu(self) -> int:
        """How much of each of its GPUs a replica books."""
        return int(min(self.gpus, 1) * WHOLE_GPU + 1e-6)

    def describe(self) -> str:
        """Say what one replica needs, as in `tool custom and 2 h100 GPUs`."""
        if not self.gpus:
            return f"tool {self.tool}"
        kind = f"{self.accelerator} " if self.accelerator else ""
        return f"tool {self.tool} and {self.gpus:g} {kind}GPU{'s' if self.gpus > 1 else ''}"


def queue_name(tool: str, hardware: str) -> str:
    """Return the shared queue of a tool's trials. `hardware` is `cpu`, `gpu` or an accelerator's name."""
    return f"nasq.{tool}.{hardware}"


def carrier_of(queue: str) -> str:
    """Return the Celery queue that carries the messages of a queue in the ledger.

    Many names match one GPU, so a worker cannot listen for them all. A trial that names an accelerator is
    sent to its tool's queue for any GPU, and a worker that reads it without such a GPU parks it.
    """
    return re.sub(r"^(nasq\.[^.]+)\.(?!cpu$)[^.]+$", r"\1.gpu", queue)
