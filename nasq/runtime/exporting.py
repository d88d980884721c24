"""Export a trial's model and time the file. All that does not depend on the framework is here."""

from __future__ import annotations

import importlib.util
import re
import shlex
import sys
import tempfile
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from nasq.runtime import export_formats
from nasq.runtime.exported import Arrays, ExportedModel, batches
from nasq.runtime.trial import Trial
from nasq.runtime.values import as_number

_LONGEST_REASON = 600
_RANDOM_CALIBRATION_BATCHES = 8
_CLUTTER = re.compile(r"\x1b\[[\d;]*m|<unknown>:0: note: .*|<unknown>:0: error: (loc\(.*\): )?")
"""Colours, and the LiteRT converter's places in its own graph, which would fill a reason before its cause."""


class Exporter(ABC):
    """One model and a batch of its inputs, with its framework's way to write them as a file.

    Attributes:
        framework: The framework's name in `export_formats`.
        example: The batch. The file takes inputs of exactly these names, shapes and types.
    """

    framework: str
    example: Arrays

    @abstractmethod
    def as_arrays(self, inputs: Any) -> Arrays:
        """Name and convert inputs that have the form in which the model takes them."""

    @abstractmethod
    def run_model(self) -> Any:
        """Run the model on the batch, in the framework, and return its outputs."""

    @abstractmethod
    def write(self, format: str, path: Path, calibration: list[Arrays]) -> None:
        """Write the model as one file, and leave the model as it was."""

    @abstractmethod
    def count_parameters(self) -> int:
        """Return the model's number of parameters."""

    @abstractmethod
    def weights(self) -> list[Any]:
        """Return the model's floating-point variables, trainable or not."""

    @abstractmethod
    def read(self, weight: Any) -> Any:
        """Return a copy of a variable's values, as a NumPy array."""

    @abstractmethod
    def assign(self, weight: Any, values: Any) -> None:
        """Set a variable's values from a NumPy array."""

    @abstractmethod
    def of_one_layer(self) -> Exporter:
        """Return the exporter of a model so simple that any working installation can export it."""


def export(
    trial: Trial, exporter: Exporter, format: str, calibration: Any, path: str | Path | None
) -> ExportedModel:
    """Write the model to `path`, or into the output folder, and report its `bytes`."""
    name = _check_can_export(exporter, format)
    samples = []
    if format == "litert-int8":
        if calibration is None:
            raise ValueError("litert-int8 needs `calibration`: about 200 training examples")
        samples = batches(exporter.as_arrays(calibration), exporter.example, "calibration")
    target = Path(path or trial.output_dir / name)
    target.parent.mkdir(parents=True, exist_ok=True)
    # Ranks may share the folder, and a failure must not leave a file that looks like the model.
    with tempfile.TemporaryDirectory(prefix=".export-", dir=target.parent) as scratch:
        exported = _write_or_reject(trial, exporter, format, Path(scratch, name), samples, threads=1)
        exported.path.replace(target)
    exported.path = target
    trial._report_final({"bytes": target.stat().st_size})
    return exported


def report_cost(
    trial: Trial, exporter: Exporter, format: str, threads: int, timer: Callable[[Path], float] | None
) -> dict[str, float]:
    """Export the model to a temporary file, and report its parameters and that file's size and latency."""
    name = _check_can_export(exporter, format)
    if not isinstance(threads, int) or threads < 1:
        raise ValueError(f"`threads` must be a whole number from 1, not {threads!r}")
    with tempfile.TemporaryDirectory(prefix="nasq-export-") as scratch:
        path = Path(scratch, name)
        with _as_if_trained(exporter):
            exported = _write_or_reject(trial, exporter, format, path, _random_batches(exporter), threads)
        cost: dict[str, float] = {"parameters": exporter.count_parameters(), "bytes": path.stat().st_size}
        if timer is None:
            cost["latency_ms"] = exported._latency_ms()
        else:
            cost["latency_ms"] = _timed_by(timer, path)
    trial._report_final(cost)
    return cost


def _check_can_export(exporter: Exporter, format: str) -> str:
    """Raise for what is wrong whatever the architecture. Return the name of the format's file."""
    packages = export_formats.packages(format, exporter.framework)
    missing = [each for each in packages if importlib.util.find_spec(each.replace("-", "_")) is None]
    if missing:
        raise ModuleNotFoundError(
            f"the export to {format} needs {' and '.join(missing)}; list what is missing in the job's "
            f"`requirements`, or run: {shlex.quote(sys.executable)} -m pip install {' '.join(missing)}"
        )
    exporter.run_model()  # inputs that do not fit the model are a mistake in the code
    return export_formats.FORMATS[format].file_name


def _write_or_reject(
    trial: Trial, exporter: Exporter, format: str, path: Path, calibration: list[Arrays], threads: int
) -> ExportedModel:
    """Write the file and load it. If the architecture is why that fails, end the trial as infeasible."""
    problem = f"cannot be exported to {format}"
    try:
        exporter.write(format, path, calibration)
        problem = (
            f"was exported to {format}, but {export_formats.FORMATS[format].runtime} cannot run the file"
        )
        exported = ExportedModel(path, exporter.example, exporter.as_arrays, threads)
    except Exception as error:
        if any(isinstance(each, (ImportError, MemoryError, OSError)) for each in _causes(error)):
            raise
        traceback.print_exc()
        _check_installation(exporter.of_one_layer(), format, path)
        trial.reject(f"the model {problem}: {_words(error)}")
    return exported


def _check_installation(simple: Exporter, format: str, path: Path) -> None:
    """Raise if even a simple model fails, as it does with packages whose versions do not go together."""
    try:
        simple.write(format, path, _random_batches(simple))
        ExportedModel(path, simple.example, simple.as_arrays, threads=1)
    except Exception as error:
        packages = ", ".join([simple.framework, *export_formats.packages(format, simple.framework)])
        raise RuntimeError(
            f"even a model of one layer cannot be exported to {format} and run here, so check the versions "
            f"of {packages}: {_words(error)}"
        ) from error


def _causes(error: BaseException) -> list[BaseException]:
    """Return an error and those that it was raised from, with the first cause last."""
    errors = [error]
    while errors[-1].__cause__ is not None and errors[-1].__cause__ not in errors:
        errors.append(errors[-1].__cause__)
    return errors


def _words(error: BaseException) -> str:
    """Return the first cause's message as one line. The errors around it give only general advice."""
    cause = _causes(error)[-1]
    text = " ".join(_CLUTTER.sub(" ", str(cause)).split())
    if len(text) > _LONGEST_REASON:
        text = f"{text[:_LONGEST_REASON]}... (the log has the rest)"
    return f"{type(cause).__name__}: {text}"


@contextmanager
def _as_if_trained(exporter: Exporter) -> Iterator[None]:
    """Add noise, for a while, to each variable whose values are all the same.

    Exporters drop a bias of zeros and store equal tensors once. Without the noise, an untrained model's file
    would be smaller and faster than the trained one's.
    """
    rng, originals = np.random.default_rng(0), []
    try:
        for weight in exporter.weights():
            values = exporter.read(weight)
            if values.size and values.min() == values.max():
                originals.append((weight, values))
                exporter.assign(weight, (values + rng.uniform(0.01, 0.1, values.shape)).astype(values.dtype))
        yield
    finally:
        for weight, values in originals:
            exporter.assign(weight, values)


def _random_batches(exporter: Exporter) -> list[Arrays]:
    """Return inputs to calibrate with where accuracy does not matter. Whole numbers may be ids, and stay."""
    rng = np.random.default_rng(0)

    def varied(array: Any) -> Any:
        if array.dtype.kind != "f":
            return array
        return (array + rng.random(array.shape)).astype(array.dtype)

    example = exporter.example
    return [{name: varied(example[name]) for name in example} for _ in range(_RANDOM_CALIBRATION_BATCHES)]


def _timed_by(timer: Callable[[Path], float], path: Path) -> float:
    returned = timer(path)
    latency = as_number(returned)
    if latency is None:
        raise TypeError(f"`timer` must return the latency in milliseconds, not {returned!r:.80}")
    return latency
