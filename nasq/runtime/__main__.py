"""A function trial's cold start: `python -m nasq.runtime MODULE:NAME METRIC`."""

import sys

from nasq.runtime.function import call

if __name__ == "__main__":
    sys.exit(call(*sys.argv[1:]))
