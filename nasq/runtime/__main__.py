"""Run a trial's Python function in a new interpreter: `python -m nasq.runtime MODULE:NAME`.

This is called a cold start, as opposed to a fork of a process that has already imported the libraries.
Lightning starts its own ranks by running the main module again, with the arguments that the function saw,
which are none. Those ranks find the function's name in the environment.
"""

import os
import sys

from nasq.runtime.function import call

if __name__ == "__main__":
    target = sys.argv[1] if len(sys.argv) > 1 else os.environ["NASQ_FUNCTION"]
    sys.exit(call(target))
