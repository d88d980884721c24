"""What the device runs: it reads a LiteRT file from standard input, and prints its median latency."""

import statistics
import sys
import time

import numpy as np
from ai_edge_litert.interpreter import Interpreter


def times(seconds):
    """Run the model for so long, but at least 5 times. Return the time of each run."""
    found, end = [], time.perf_counter() + seconds
    while len(found) < 5 or time.perf_counter() < end:
        started = time.perf_counter()
        interpreter.invoke()
        found.append(time.perf_counter() - started)
    return found


interpreter = Interpreter(model_content=sys.stdin.buffer.read(), num_threads=1)
interpreter.allocate_tensors()
for each in interpreter.get_input_details():
    interpreter.set_tensor(each["index"], np.zeros(each["shape"], each["dtype"]))
times(0.2)  # a warm-up
print(f"latency_ms={1000 * statistics.median(times(1))}")
