"""A wrapper for one rank of an MPI program, which runs `SCRIPT`, `-m MODULE` or `-c CODE` as Python would.

If the program exits with an error, the wrapper ends the process at once. Otherwise the process would wait for
the other ranks in MPI_Finalize. This module must run on Python 3.6.
"""

import os
import runpy
import sys
from pathlib import Path


def run() -> None:
    del sys.argv[0]
    if sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    elif sys.argv[0] == "-c":
        main = sys.modules["__main__"] = type(sys)("__main__")
        exec(sys.argv.pop(1), vars(main))
    else:
        sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
        runpy.run_path(str(Path(sys.argv[0]).absolute()), run_name="__main__")


if __name__ == "__main__":
    try:
        run()
    except SystemExit as end:
        if not end.code:
            raise
        status = end.code
        if not isinstance(status, int):
            print(status, file=sys.stderr)
            status = 1
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
