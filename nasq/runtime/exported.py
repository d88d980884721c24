"""Run an exported model in its own runtime, on the CPU."""

from __future__ import annotations

import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, Dict

import numpy as np

from nasq.runtime.timing import median_milliseconds

Arrays = Dict[str, Any]
"""NumPy arrays, by the names of a file's inputs or outputs."""

_MOST_TIMED_CALLS = 100_000
"""A small model takes microseconds. A hundred calls would end before a brief disturbance does."""
_LOAD_LITERT = (
    "import sys; from ai_edge_litert.interpreter import Interpreter; "
    "Interpreter(sys.argv[1], num_threads=1).allocate_tensors()"
)


class ExportedModel:
    """A model's file, loaded in onnxruntime or ai-edge-litert. `export` returns one.

    Attributes:
        path: The file.
    """

    def __init__(self, path: Path, example: Arrays, as_arrays: Callable[[Any], Arrays], threads: int) -> None:
        self.path = path
        self._example = example
        self._as_arrays = as_arrays
        self._runtime: _Onnx | _LiteRT
        if path.suffix == ".onnx":
            self._runtime = _Onnx(path, threads)
        else:
            self._runtime = _LiteRT(path, threads)
        self._runtime.run(example)  # a runtime may find only now that it lacks an operation

    def predict(self, inputs: Any) -> Any:
        """Run the file on any number of examples, in batches of the size that it was exported with.

        Args:
            inputs: The examples, in the form of `export`'s `inputs`.

        Returns:
            A NumPy array with a row for each example. If the file has several outputs, a dict of those.

        Raises:
            ValueError: There are no examples, or they do not have the names and shapes that the file takes.
        """
        arrays = self._as_arrays(inputs)
        results = [self._runtime.run(batch) for batch in batches(arrays, self._example, "inputs")]
        count = _count(arrays)
        outputs = {name: np.concatenate([each[name] for each in results])[:count] for name in results[0]}
        if len(outputs) == 1:
            return next(iter(outputs.values()))
        return outputs

    def _latency_ms(self) -> float:
        return median_milliseconds(partial(self._runtime.run, self._example), most=_MOST_TIMED_CALLS)


def batches(arrays: Arrays, example: Arrays, argument: str) -> list[Arrays]:
    """Split `arrays` into batches with the shapes and types of `example`. The last is filled with repeats.

    Raises:
        ValueError: They do not fit `example`. The message calls them `argument`.
    """
    given, wanted = _shapes(arrays), _shapes(example)
    if given != wanted:
        raise ValueError(f"`{argument}` has examples of the shapes {given}, but the file takes {wanted}")
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1:
        raise ValueError(f"`{argument}` needs the same number of examples for each input, and has {counts}")
    if not _count(arrays):
        raise ValueError(f"`{argument}` has no examples")
    return list(_split(arrays, example))


def _split(arrays: Arrays, example: Arrays) -> Iterator[Arrays]:
    count, size = _count(arrays), _count(example)
    for start in range(0, count, size):
        rows = np.arange(start, start + size) % count
        yield {name: array[rows].astype(example[name].dtype) for name, array in arrays.items()}


def _shapes(arrays: Arrays) -> dict[str, tuple[int, ...]]:
    return {name: array.shape[1:] for name, array in arrays.items()}


def _count(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))


class _Onnx:
    def __init__(self, path: Path, threads: int) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._outputs = [each.name for each in self._session.get_outputs()]

    def run(self, batch: Arrays) -> Arrays:
        used = {name: batch[name] for name in self._inputs}  # an exporter may drop an unused input
        return dict(zip(self._outputs, self._session.run(self._outputs, used)))


class _LiteRT:
    def __init__(self, path: Path, threads: int) -> None:
        from ai_edge_litert.interpreter import Interpreter

        _check_loads(path)
        # Given a path, it would map the file, and crash if that is later overwritten.
        self._interpreter = Interpreter(model_content=path.read_bytes(), num_threads=threads)
        self._interpreter.allocate_tensors()
        signature = self._interpreter.get_signature_runner("serving_default")
        self._inputs = {name: each["index"] for name, each in signature.get_input_details().items()}
        self._outputs = {name: each["index"] for name, each in signature.get_output_details().items()}

    def run(self, batch: Arrays) -> Arrays:
        for name, index in self._inputs.items():
            self._interpreter.set_tensor(index, batch[name])
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._outputs.items()}


def _check_loads(path: Path) -> None:
    """Load a LiteRT file in another process, since the runtime may crash when it refuses a file."""
    done = subprocess.run([sys.executable, "-c", _LOAD_LITERT, str(path)], capture_output=True)
    last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    if done.returncode > 0 or -done.returncode in (signal.SIGABRT, signal.SIGSEGV):
        raise RuntimeError(
            f"{last_line} (one cause is an int8 layer that gives 0 for all calibration examples)"
        )
