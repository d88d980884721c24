"""The resources that a trial requests from the workers, and the name of the queue for each request."""

import math
import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from nasq.spec.fields import Integer, Real, Spec, refuse
from nasq.spec.tools import ToolType, accelerator_name

WHOLE_GPU = 1000
"""One GPU in milli-GPUs (thousandths of a GPU), the unit in which fractions of a GPU are reserved."""


class ResourceRequest(Spec):
    """What a trial needs in order to run: a tool (such as TensorFlow), a number of replicas, and GPUs."""

    tool: ToolType = ToolType.CUSTOM
    replicas: Annotated[Integer, Field(ge=1, le=1024)] = 1
    """How many processes train together. Each takes one slot, a worker's capacity to run one trial."""
    gpus: Annotated[Real, Field(ge=0, le=1024)] = 0
    """The GPUs for each replica: a whole number on one machine, or a fraction of one GPU if below 1."""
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
        """How many GPUs a replica runs on. A fraction of a GPU counts as one."""
        return math.ceil(self.gpus)

    @property
    def milli_gpu(self) -> int:
        """How much of each of its GPUs a replica reserves, in thousandths of a GPU."""
        return int(min(self.gpus, 1) * WHOLE_GPU + 1e-6)

    def describe(self) -> str:
        """Say what one replica needs, as in `tool custom and 2 h100 GPUs`."""
        if not self.gpus:
            return f"tool {self.tool}"
        kind = f"{self.accelerator} " if self.accelerator else ""
        return f"tool {self.tool} and {self.gpus:g} {kind}GPU{'s' if self.gpus > 1 else ''}"


def queue_name(tool: str, hardware: str) -> str:
    """Return the name of the queue for all trials that need this tool and this hardware.

    `hardware` is `cpu`, `gpu` or the name of a GPU model.
    """
    return f"nasq.{tool}.{hardware}"


def carrier_of(queue: str) -> str:
    """Return the Celery queue to which a trial is sent, given the queue name that is recorded for it.

    The two differ if the trial asks for a GPU model: `nasq.custom.h100` gives `nasq.custom.gpu`. Many names
    match one GPU, so a worker cannot listen for them all. If the worker that reads the message has no such
    GPU, it parks the trial: it leaves the trial waiting in Redis for a worker that has one.
    """
    return re.sub(r"^(nasq\.[^.]+)\.(?!cpu$)[^.]+$", r"\1.gpu", queue)
