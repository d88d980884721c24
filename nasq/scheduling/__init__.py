"""Decide which waiting trial starts next, and on which workers and GPUs. Nothing here does I/O."""
