"""`python -m benchmarks.cost.runner METHOD` makes one method's runs, in whatever environment it needs.

It prints its library's version. Then it reads one run from each line of input, and prints its trace.
"""

import hashlib
import json
import os
import sys
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name

from benchmarks.cost.methods import METHODS, Method, problem_named
from benchmarks.cost.simulation import simulate


def _version(method: Method) -> str:
    """Return the library's version. The working tree has none, so a digest of its search code stands in."""
    if method.library != "nasq":
        return f"{method.library} {version(method.library)}"
    if method.commit:
        return f"nasq at commit {method.commit}"
    root = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for pattern in ("nasq/samplers/**/*.py", "nasq/policies/stopping/*.py"):
        for path in sorted(root.glob(pattern)):
            digest.update(path.read_bytes())
    return f"nasq with search code {digest.hexdigest()[:8]}"


def main(method: Method) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print
    make_tuner = resolve_name(f"benchmarks.cost.{method.tuner}")
    print(json.dumps(_version(method)), file=replies, flush=True)
    for line in sys.stdin:
        name, workers, seed, budget = json.loads(line)
        problem = problem_named(name)
        tuner = make_tuner(problem, workers, seed, **method.options)
        print(json.dumps(simulate(problem, tuner, workers, budget, seed)), file=replies, flush=True)


if __name__ == "__main__":
    main(METHODS[sys.argv[1]])
