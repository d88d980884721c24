"""A program that takes all of a GPU's free memory, prints `full`, and holds it for five minutes."""

import ctypes
import time

cuda = ctypes.CDLL("libcuda.so.1")
context, address = ctypes.c_void_p(), ctypes.c_uint64()
assert cuda.cuInit(0) == 0
assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
assert cuda.cuCtxSetCurrent(context) == 0
for power in range(36, 20, -1):
    while cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(2**power)) == 0:
        pass
print("full", flush=True)
time.sleep(300)
