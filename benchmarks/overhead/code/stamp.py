"""Every system is timed the same way: each trial notes when it began and ended."""

import os
import time


def stamp(began: float) -> None:
    file = os.open(os.environ["STAMPS"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(file, f"{began} {time.monotonic()}\n".encode())
    os.close(file)
