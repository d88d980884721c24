"""Run a trial's Python function in a new interpreter: `python -m nasq.runtime MODULE:NAME METRIC`.

This is called a cold start, as opposed to a fork of a process that has already imported the libraries.
"""

import sys

from nasq.runtime.function import call

if __name__ == "__main__":
    sys.exit(call(*sys.argv[1:]))
