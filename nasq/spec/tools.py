"""The open set of training tools, and the names of accelerators."""

import re
from functools import lru_cache
from typing import Any, ClassVar

from pydantic_core import core_schema

from nasq.errors import InputError

# Both kinds of name become part of a queue's name.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_NOT_THE_MODEL = {"nvidia", "tesla", "mega"}
"""Words that say nothing about a GPU. The last is in Vertex AI's name for an H100 with a faster network."""


class ToolType(str):
    """The tool that runs a trial. It equals its lower-case name, and new names may be added."""

    _known: ClassVar[dict[str, "ToolType"]] = {}

    CAFFE: ClassVar["ToolType"]
    CAFFE2: ClassVar["ToolType"]
    CHAINER: ClassVar["ToolType"]
    CNTK: ClassVar["ToolType"]
    CUSTOM: ClassVar["ToolType"]
    HOROVOD: ClassVar["ToolType"]
    MPI: ClassVar["ToolType"]
    TENSORFLOW: ClassVar["ToolType"]

    def __new__(cls, name: str) -> "ToolType":
        key = name.lower()
        if not _NAME.fullmatch(key):
            raise InputError(f"{name!r} is not a tool's name; use up to 64 letters, digits, _ or -")
        return cls._known.setdefault(key, super().__new__(cls, key))

    @classmethod
    def from_string(cls, name: str) -> "ToolType":
        """The tool of this name, in any letter case. An unknown name is registered."""
        return cls(name)

    @classmethod
    def values(cls) -> list["ToolType"]:
        """Every tool that this process knows."""
        return list(cls._known.values())

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


for _name in ("caffe", "caffe2", "chainer", "cntk", "custom", "horovod", "mpi", "tensorflow"):
    setattr(ToolType, _name.upper(), ToolType(_name))


def accelerator_name(text: str) -> str:
    """One spelling for `NVIDIA_TESLA_T4`, `Nvidia Tesla T4` and `nvidia-tesla-t4`."""
    name = re.sub(r"[\s_-]+", "-", text.strip().lower())
    if not _NAME.fullmatch(name) or name in ("cpu", "gpu"):
        raise InputError(f"{text!r} is not an accelerator's name; give a model such as nvidia-tesla-t4")
    return name


@lru_cache(maxsize=1024)
def accelerator_matches(wanted: str, model: str, memory: int | None) -> bool:
    """Whether a GPU's name has every word of the name that a trial asks for.

    A size such as `141gb` also matches the GPU's `memory`, in bytes. The driver reports up to 7% less than
    the advertised size, which is in GiB.
    """
    words = set(wanted.split("-"))

    def is_its_size(word: str) -> bool:
        size = re.fullmatch(r"([1-9]\d*)gb", word)
        return bool(size and memory and 0.92 <= memory / 2**30 / int(size[1]) <= 1.01)

    return all(word in model.split("-") or is_its_size(word) for word in words - _NOT_THE_MODEL or words)
