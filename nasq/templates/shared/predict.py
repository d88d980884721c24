"""Run the exported file. `python predict.py FOLDER` scores and times a downloaded one on the test images.

This needs only NumPy and the file's runtime, onnxruntime or ai-edge-litert, and so it also runs on a device.
"""

from __future__ import annotations

import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import data
import numpy as np

FILE = "model.onnx"
FRAMEWORK = "keras"  # the one that trained the model


def as_input(image: Any) -> Any:
    """Turn one image of bytes into the batch that the file takes."""
    pixels = image[None].astype("float32")
    if FRAMEWORK == "torch":
        return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2) / 255)
    return pixels


def load_onnx(file: Path) -> Callable[[Any], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # as in the search
    session = onnxruntime.InferenceSession(str(file), options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda batch: session.run(None, {name: batch})[0]


def load_litert(file: Path) -> Callable[[Any], Any]:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(file), num_threads=1)  # as in the search
    interpreter.allocate_tensors()
    source, result = interpreter.get_input_details()[0]["index"], interpreter.get_output_details()[0]["index"]

    def run(batch: Any) -> Any:
        interpreter.set_tensor(source, batch)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return run


def main(folder: Path, part: str = "test") -> None:
    file = folder / FILE
    run = {".onnx": load_onnx, ".tflite": load_litert}[file.suffix](file)  # it gives a logit for each class
    images, labels, _ = data.load(part)
    predicted = np.array([run(as_input(image)).argmax() for image in images])
    print(f"{part.capitalize()} accuracy: {(predicted == labels).mean():.4f} on {len(labels)} images")
    print(f"Size: {file.stat().st_size} bytes")
    batch, times, end = as_input(images[0]), [], time.perf_counter() + 1
    while time.perf_counter() < end:
        started = time.perf_counter()
        run(batch)
        times.append(time.perf_counter() - started)
    print(f"Latency: {1000 * statistics.median(times):.4g} ms")


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
