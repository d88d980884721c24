"""Make the runs that have no trace yet, one at a time, with each method in a process of its own."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path

import click

from benchmarks.cost import store
from benchmarks.cost.methods import METHODS, Plan
from benchmarks.cost.simulation import Trace
from benchmarks.cost.store import Record, Search
from tests.format_support.release import extract_release

ROOT = Path(__file__).parents[2]
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def _interpreter(name: str, environments: Path) -> str:
    """Return the Python that a method runs with. Make its environment, if it needs one."""
    requirements = METHODS[name].requirements
    if not requirements:
        return sys.executable
    folder = environments / name
    python, finished = folder / "bin" / "python", folder / "requirements.txt"
    wanted = [*requirements, "click", "onnxruntime"]
    if not finished.exists() or finished.read_text().split() != wanted:
        click.echo(f"Installing {' '.join(wanted)} in {folder}", err=True)
        venv.create(folder, clear=True, with_pip=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *wanted], check=True)
        finished.write_text("\n".join(wanted))
    return str(python)


@contextmanager
def _runner(name: str, environments: Path) -> Iterator[tuple[str, Callable[[Search, int], Trace]]]:
    """Start a method's process. Yield its library's version, and a function that makes a run there."""
    with tempfile.TemporaryDirectory(prefix="nasq-") as release:
        if METHODS[name].commit:
            extract_release(ROOT, METHODS[name].commit, release)
            shutil.rmtree(Path(release, "benchmarks"))
        folders = [release, str(ROOT)]
        if "PYTHONPATH" in os.environ and not METHODS[name].requirements:
            folders.append(os.environ["PYTHONPATH"])
        command = [_interpreter(name, environments), "-P", "-m", "benchmarks.cost.runner", name]
        env = os.environ | _ONE_THREAD | {"PYTHONPATH": os.pathsep.join(folders)}
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env
        ) as process:

            def reply() -> str:
                line = process.stdout.readline()
                if not line:
                    raise click.ClickException(f"{name} has failed; its error is above")
                return line

            def run(search: Search, budget: int) -> Trace:
                print(json.dumps([*search, budget]), file=process.stdin, flush=True)
                return json.loads(reply())

            try:
                yield json.loads(reply()), run
            finally:
                process.kill()


def complete(plans: Mapping[str, Plan], problems: Sequence[str], folder: Path, environments: Path) -> None:
    """Make each method's missing runs, and save each at once.

    They go seed by seed, so that a stopped campaign has made the same share of every method's runs.
    """
    folder.mkdir(parents=True, exist_ok=True)
    kept = {name: store.load(folder / f"{name}.txt") for name in plans}
    missing = [
        (name, Search(problem, workers, seed))
        for name, plan in plans.items()
        for problem, workers, seed in product(problems, plan.workers, range(plan.seeds))
        if not kept[name].covers(Search(problem, workers, seed), plan.budget)
    ]
    missing.sort(key=lambda each: each[1].seed / plans[each[0]].seeds)
    with ExitStack() as stack:
        runs = {}
        for name in dict(missing):
            version, runs[name] = stack.enter_context(_runner(name, environments))
            if kept[name].records and kept[name].version != version:
                raise click.ClickException(
                    f"{folder / name}.txt was made by {kept[name].version}, and this is {version}; "
                    "delete it to make all of its runs again"
                )
            kept[name].version = version
        failed = set()
        for done, (name, search) in enumerate(missing, 1):
            if name in failed:
                continue
            started, budget = time.monotonic(), plans[name].budget
            try:
                kept[name].records[search] = Record(budget, runs[name](search, budget))
            except click.ClickException:
                click.echo(f"{name} has failed in {search}; the other methods go on", err=True)
                failed.add(name)
                continue
            store.save(kept[name], folder / f"{name}.txt")
            seconds = time.monotonic() - started
            click.echo(f"{done}/{len(missing)} {name} {search} took {seconds:.1f} s", err=True)
    if failed:
        raise click.ClickException(f"runs of {', '.join(sorted(failed))} are missing; their errors are above")
