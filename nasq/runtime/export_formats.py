"""The formats that a model can be exported to, and the packages that each needs. It imports none of them."""

from __future__ import annotations

from typing import NamedTuple


class Format(NamedTuple):
    """A kind of model file. Packages are given by the names that pip installs."""

    file_name: str
    runtime: str
    """The package that runs the file."""
    exporters: dict[str, tuple[str, ...]]
    """For each framework that has an exporter, the packages that it needs besides the framework."""


FORMATS = {
    "onnx": Format(
        "model.onnx", "onnxruntime", {"keras": ("onnx", "tf2onnx"), "torch": ("onnx", "onnxscript")}
    ),
    "litert": Format("model.tflite", "ai-edge-litert", {"keras": ()}),
    "litert-int8": Format("model-int8.tflite", "ai-edge-litert", {"keras": ()}),
}
FRAMEWORK_NAMES = {"keras": "Keras", "torch": "PyTorch"}


def find_format(name: str, framework: str) -> Format:
    """Return the format called `name`. Raise ValueError if there is none, or `framework` cannot write it."""
    if name not in FORMATS:
        raise ValueError(f"{name!r} is not an export format; the formats are {', '.join(FORMATS)}")
    if framework not in FORMATS[name].exporters:
        own = [each for each in FORMATS if framework in FORMATS[each].exporters]
        others = [FRAMEWORK_NAMES[each] for each in FORMATS[name].exporters]
        raise ValueError(
            f"{FRAMEWORK_NAMES[framework]} has no exporter for {name}; "
            f"export to {' or '.join(own)}, or use {' or '.join(others)}"
        )
    return FORMATS[name]


def packages(name: str, framework: str) -> list[str]:
    """Return the packages, besides `framework`, that write and run the format called `name`."""
    found = find_format(name, framework)
    return [*found.exporters[framework], found.runtime]
