"""Time a process's first use of the GPU, and print the seconds of each step as a line of JSON.

`python open_cuda.py fresh` measures this process. `python open_cuda.py forked MODULE...` imports the modules,
and measures a fork.
"""

import json
import os
import sys
import time
from contextlib import contextmanager
from importlib import import_module

seconds = {}


@contextmanager
def timed(step):
    start = time.perf_counter()
    yield
    seconds[step] = time.perf_counter() - start


if sys.argv[1] == "forked":
    for module in sys.argv[2:]:
        import_module(module)
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))

with timed("`import torch`"):
    import torch
with timed("The first optimizer, which imports `torch._dynamo`"):
    torch.optim.SGD([torch.zeros(1)])
with timed("Starting the CUDA driver"):
    torch.cuda.init()
with timed("The context and the first tensor"):
    image = torch.ones((128, 3, 32, 32), device="cuda")
    torch.cuda.synchronize()
with timed("The first training step, which loads cuDNN and cuBLAS"):
    layers = torch.nn.Conv2d(3, 16, 3), torch.nn.BatchNorm2d(16), torch.nn.Linear(30, 10)
    torch.nn.Sequential(*layers).cuda()(image).sum().backward()
    torch.cuda.synchronize()
print(json.dumps(seconds), flush=True)
os._exit(0)
