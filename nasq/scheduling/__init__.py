"""Decide which waiting trial starts next, and on which workers and GPUs. Only `scheduler.py` does I/O."""
