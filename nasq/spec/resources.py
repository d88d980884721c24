"""The resources that a trial requests from the workers, and the name of the queue for each request."""

import math
import re
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AliasChoices, Field, field_validator, model_validator

from nasq.errors import InputError
from nasq.spec.fields import Integer, Real, Spec, Text, as_list, refuse
from nasq.spec.memory import Memory, describe_memory
from nasq.spec.tools import ToolType, accelerator_name

_MOST_NAMES = 32

AssetKind = Literal["requirements", "image", "data"]
ASSET_VERBS: dict[AssetKind, str] = {"requirements": "install", "image": "prepare", "data": "fetch"}


class Asset(NamedTuple):
    """Something that a worker prepares before it takes a trial. An `image` includes any requirements."""

    kind: AssetKind
    name: str
    """The name by which a worker advertises it."""

    @property
    def verb(self) -> str:
        return ASSET_VERBS[self.kind]


def data_asset(digest: str) -> Asset:
    return Asset("data", f"data+{digest}")


def _is_name(given: object) -> bool:
    """Whether a value can be a name. YAML reads one such as 4090 as a number."""
    return isinstance(given, str | int) and not isinstance(given, bool)


def label_name(given: object) -> str:
    """Return a worker's label in lower case. Raises InputError if it is not a valid label."""
    name = ""
    if _is_name(given):
        name = str(given).strip().lower()
    if not re.fullmatch(r"\w[\w.=/:+-]{0,63}", name):
        raise InputError(f"{given!r:.80} is not a label; use one word, such as imagenet or rack-2")
    return name


class ResourceRequest(Spec):
    """What a trial needs in order to run: a tool (such as TensorFlow), a number of replicas, and GPUs."""

    tool: ToolType = ToolType.CUSTOM
    replicas: Annotated[Integer, Field(ge=1, le=1024)] = 1
    """How many processes train together. Each takes one slot, a worker's capacity to run one trial."""
    gpus: Annotated[Real, Field(ge=0, le=1024)] = 0
    """The GPUs for each replica: a whole number on one machine, or a fraction of one GPU if below 1."""
    gpu_memory: Memory | None = None
    """The GPU memory that each replica books, such as 6GB. With `gpus`, the least free on each."""
    accelerator: str | list[str] | None = None
    """Some words of the GPU model's name, such as h100, or a list of such names of which any will do."""
    labels: list[str] = []
    """The labels that a worker must have, all of them."""
    exclusive: bool = False
    """Whether no other trial may run on the same machine meanwhile."""
    cpus: Annotated[Integer, Field(ge=1, le=4096)] | None = None
    """The cores that each replica books. Its libraries start as many threads."""
    memory: Memory | None = None
    """The main memory that each replica books, such as 16GB."""
    image: Text | None = None
    """The container image in which the trial runs."""
    environment_digest: Annotated[str, Field(pattern="^[0-9a-f]{16}$")] | None = Field(
        None, repr=False, validation_alias=AliasChoices("environment_digest", "requirements_digest")
    )
    """Set at submit, from the job, the stage, and its `image` and `requirements`. Format 2 has the alias."""
    sent_data: list[str] = Field([], repr=False)
    """Set at submit: the digests of the job's data in the artifact store."""
    worker_data: list[str] = Field([], repr=False)
    """Set at submit: the names of the job's data that a worker must declare."""

    @field_validator("image")
    @classmethod
    def _image_reference(cls, image: str | None) -> str | None:
        if image is not None and not re.fullmatch(r"[A-Za-z0-9][\w.:/@-]{0,511}", image, re.ASCII):
            raise ValueError(f"{image!r:.80} is not an image's name, such as registry.example/train:cu126")
        return image

    @field_validator("gpus")
    @classmethod
    def _whole_or_share(cls, gpus: float) -> float:
        if 0 < gpus < 0.001 or (gpus > 1 and not gpus.is_integer()):
            raise ValueError("give a whole number of GPUs, or a share of one from 0.001 to 1")
        return gpus

    @field_validator("accelerator", mode="plain", json_schema_input_type=str | list[str] | None)
    @classmethod
    def _models(cls, given: Any) -> str | list[str] | None:
        if given is None:
            return None
        if _is_name(given):
            return accelerator_name(str(given))
        if not isinstance(given, list | tuple) or not 0 < len(given) <= _MOST_NAMES:
            raise ValueError(f"expected a GPU model such as h100, or a list of 1 to {_MOST_NAMES} models")
        for index, name in enumerate(given):
            if not _is_name(name):
                refuse(f"{name!r:.80} is not a GPU model, such as h100", index)
        return list(dict.fromkeys(accelerator_name(str(name)) for name in given))

    @field_validator("labels", mode="plain", json_schema_input_type=str | list[str])
    @classmethod
    def _labels(cls, given: Any) -> list[str]:
        labels = as_list(given)
        if len(labels) > _MOST_NAMES:
            raise ValueError(f"has {len(labels)} labels, and the limit is {_MOST_NAMES}")
        return sorted(set(map(label_name, labels)))

    @model_validator(mode="after")
    def _accelerator_has_gpus(self) -> Self:
        if self.accelerator and not self.gpu_count:
            refuse("is set, but gpus is 0; add gpus: 1", "accelerator")
        return self

    @property
    def accelerators(self) -> list[str]:
        """The GPU models of which any will do. It is empty if every model will."""
        if isinstance(self.accelerator, str):
            return [self.accelerator]
        return self.accelerator or []

    @property
    def environment(self) -> str:
        """The name of the Python environment that a worker must have: the tool's own, or one that it builds.

        One for GPU trials has another name, since the worker must also have tested it on its GPUs.
        """
        if not self.environment_digest:
            return self.tool
        name = f"{self.tool}+{self.environment_digest}"
        if self.gpu_count:
            name += "+gpu"
        return name

    @property
    def assets(self) -> list[Asset]:
        assets = list(map(data_asset, self.sent_data))
        if self.environment_digest:
            assets.insert(0, Asset("image" if self.image else "requirements", self.environment))
        return assets

    @property
    def queue(self) -> str:
        models = self.accelerators
        if len(models) == 1:
            return queue_name(self.tool, models[0])
        if self.gpu_count:
            return queue_name(self.tool, "gpu")
        return queue_name(self.tool, "cpu")

    @property
    def gpu_count(self) -> int:
        """How many GPUs a replica runs on. A part of a GPU counts as one."""
        if not self.gpus and self.gpu_memory is not None:
            return 1
        return math.ceil(self.gpus)

    @property
    def shares_gpu(self) -> bool:
        """Whether a replica books only a part of a GPU."""
        return self.gpu_count > 0 and self.gpus < 1

    def cores_and_memory(self) -> list[str]:
        """Describe those of `cpus` and `memory` that are given."""
        needs = []
        if self.cpus:
            needs.append(f"{self.cpus} {'core' if self.cpus == 1 else 'cores'}")
        if self.memory:
            needs.append(f"{describe_memory(self.memory)} of memory")
        return needs

    def describe(self) -> str:
        """Say what one replica needs, as in `tool custom, label imagenet and 2 h100 GPUs`."""
        needs = [f"tool {self.tool}", *(f"label {label}" for label in self.labels)]
        needs += [f"--data {name}" for name in self.worker_data]
        if self.image:
            needs.append("--containers")
        needs += self.cores_and_memory()
        kind = ""
        if self.accelerator:
            kind = f"{' or '.join(self.accelerators)} "
        if self.gpus:
            gpus = f"{self.gpus:g} {kind}GPU"
            if self.gpus > 1:
                gpus += "s"
            if self.gpu_memory:
                gpus += f" with {describe_memory(self.gpu_memory)} free"
            needs.append(gpus)
        elif self.gpu_memory:
            needs.append(f"{describe_memory(self.gpu_memory)} of {kind}GPU memory")
        *others, last = needs
        if not others:
            return last
        return f"{', '.join(others)} and {last}"


def queue_name(tool: str, hardware: str) -> str:
    """Return the name of the queue for all trials that need this tool and this hardware.

    `hardware` is `cpu`, `gpu` or the name of a GPU model.
    """
    return f"nasq.{tool}.{hardware}"
