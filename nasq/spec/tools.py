"""The names of training tools and of accelerators."""

import re
from functools import lru_cache
from typing import Any, ClassVar

from pydantic_core import core_schema

from nasq.errors import InputError

# Restricted, because the names of tools and accelerators become part of a queue's name.
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_IGNORED_WORDS = {"nvidia", "tesla", "mega"}
"""Words that are ignored when GPU names are compared, because they do not identify a model.

Vertex AI adds `mega` to the name of an H100 with a faster network.
"""


class ToolType(str):
    """The name of the tool that runs a trial, such as `tensorflow` or `mpi`.

    A `ToolType` is a string that equals its lower-case name. The set of tools is open: any valid name is
    accepted, and is added to `values()`.

    Args:
        name: Up to 64 letters, digits, `_` or `-`, in any letter case, starting with a letter or a digit.

    Attributes:
        CUSTOM: Any function or program.
        TENSORFLOW: TensorFlow, alone or as a cluster.
        HOROVOD: Horovod, over Gloo or MPI.
        MPI: Any MPI program.
        CAFFE, CAFFE2, CHAINER, CNTK: The frameworks of those names.

    Raises:
        InputError: If the name is not valid.
    """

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
        """Return the tool with the given name, and register the name if it is new.

        Args:
            name: The tool's name, in any letter case.

        Raises:
            InputError: If the name is not valid.
        """
        return cls(name)

    @classmethod
    def values(cls) -> list["ToolType"]:
        """Return every tool that this process knows: the built-in ones, and those registered since."""
        return list(cls._known.values())

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_after_validator_function(cls, core_schema.str_schema())


for _name in ("caffe", "caffe2", "chainer", "cntk", "custom", "horovod", "mpi", "tensorflow"):
    setattr(ToolType, _name.upper(), ToolType(_name))


def accelerator_name(text: str) -> str:
    """Normalize an accelerator's name: `NVIDIA_TESLA_T4` and `Nvidia Tesla T4` become `nvidia-tesla-t4`."""
    name = re.sub(r"[\s_-]+", "-", text.strip().lower())
    if not _NAME.fullmatch(name) or name in ("cpu", "gpu"):
        raise InputError(f"{text!r} is not an accelerator's name; give a model such as nvidia-tesla-t4")
    return name


@lru_cache(maxsize=1024)
def accelerator_matches(wanted: str, model: str, memory: int | None) -> bool:
    """Return whether a GPU's `model` name contains every word of the accelerator name `wanted`.

    A size such as `141gb` also matches the GPU's `memory`, which is in bytes. The driver reports up to 7%
    less than the advertised size, which is in GiB.
    """
    words = set(wanted.split("-"))

    def matches_memory(word: str) -> bool:
        size = re.fullmatch(r"([1-9]\d*)gb", word)
        return bool(size and memory and 0.92 <= memory / 2**30 / int(size[1]) <= 1.01)

    telling_words = (words - _IGNORED_WORDS) or words
    return all(word in model.split("-") or matches_memory(word) for word in telling_words)
