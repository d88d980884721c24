"""How long the commands take, beside an earlier release: `python -m benchmarks.commands`.

Each release has cached bytecode and a fleet of its own, and they take turns. A time is that of the whole
process, from its start to its exit. Its CPU time includes the processes that it has waited for.
"""

import compileall
import json
import resource
import shutil
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import click

from benchmarks.overhead.rig import LAST_RELEASE, redis_alone, use_last_release
from tests.harness import ROOT, Fleet

_LARGE_JOB_TRIALS = 10_000
_MANY_FILES = 20_000
_TRIAL = """
def run(trial):
    print("x is", trial.params["x"])
    for number in range(trial.args["files"]):
        folder = trial.output_dir / str(number // 200)
        folder.mkdir(exist_ok=True)
        (folder / f"{number}.txt").write_text(f"{number:1000}")
    return trial.params["x"]
"""

Commands = dict[str, list[str]]
"""The arguments of each command that is timed, by its name in the table."""


class Seconds(NamedTuple):
    wall: float
    cpu: float


def _write_job(fleet: Fleet, name: str, trials: int, files: int, train: dict[str, int] | None = None) -> str:
    """Write a job whose trials each save so many files, and return the job file's path."""
    folder = fleet.folder / name
    folder.mkdir()
    (folder / "trial.py").write_text(_TRIAL)
    block = {"function": "trial:run", "args": {"files": files}}
    spec = {
        "metric": {"name": "score"},
        "algorithm": "random",
        "space": {"x": {"type": "float", "low": 0, "high": 1}},
        "search": {"max_trial_count": trials, "max_parallel_trial_count": min(trials, 4), "job": block},
    }
    if train:
        spec["train"] = {**train, "job": block}
    (folder / "job.yaml").write_text(json.dumps(spec, indent=2))
    return f"{name}/job.yaml"


def _run_on_fleet(fleet: Fleet, file: str) -> str:
    job = fleet.nasq("submit", file).out().strip()
    waiting = fleet.start("wait", job)
    assert waiting.wait(1200) == 0, waiting.err()
    return job


def small_job(fleet: Fleet) -> Commands:
    file = _write_job(fleet, "small", trials=2, files=1)
    job = _run_on_fleet(fleet, file)
    return {
        "list": ["list"],
        "show": ["show", job],
        "workers": ["workers"],
        "logs": ["logs", job, "1"],
        "download": ["download", job, "downloaded"],
        "check": ["check", file],
        "submit": ["submit", file],
        "run": ["run", file],
    }


def large_job(fleet: Fleet) -> Commands:
    train = {"frequency": 100, "max_parallel_trial_count": 3}
    job = _run_on_fleet(fleet, _write_job(fleet, "large", trials=_LARGE_JOB_TRIALS, files=0, train=train))
    return {
        "show": ["show", job],
        "show --json": ["show", job, "--json"],
        "show --csv": ["show", job, "--csv"],
    }


def many_files(fleet: Fleet) -> Commands:
    job = _run_on_fleet(fleet, _write_job(fleet, "files", trials=1, files=_MANY_FILES))
    return {"download": ["download", job, "downloaded"]}


PARTS: dict[str, tuple[str, Callable[[Fleet], Commands]]] = {
    "small": ("A job of two trials", small_job),
    "large": (f"A job of {_LARGE_JOB_TRIALS:,} trials", large_job),
    "files": (f"A trial with {_MANY_FILES:,} files", many_files),
}


def _children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _time(fleet: Fleet, arguments: list[str]) -> Seconds:
    shutil.rmtree(fleet.folder / "downloaded", ignore_errors=True)
    began, cpu = time.perf_counter(), _children_cpu()
    process = fleet.start(*arguments)
    status = process.wait()  # with a timeout, this would poll
    seconds = Seconds(time.perf_counter() - began, _children_cpu() - cpu)
    assert status == 0, process.err()
    if arguments[0] == "submit":  # its trials must not slow the next command
        fleet.nasq("wait", process.out().strip())
    return seconds


def _medians(fleets: list[Fleet], commands: list[Commands], turns: int) -> dict[str, list[Seconds]]:
    """Return each command's median time on each fleet."""
    medians = defaultdict(list)
    for name in commands[0]:
        times: list[list[Seconds]] = [[] for _ in fleets]
        for _ in range(turns):
            for fleet, own, taken in zip(fleets, commands, times, strict=True):
                taken.append(_time(fleet, own[name]))
        for taken in times:
            medians[name].append(Seconds(*map(statistics.median, zip(*taken, strict=True))))
    return medians


def _table(title: str, medians: dict[str, list[Seconds]], with_mean: bool) -> Iterator[str]:
    yield f"| {title} | Seconds | For {LAST_RELEASE} | Ratio | Ratio of CPU time |"
    yield "|---|---|---|---|---|"
    ratios = []
    for name, (now, earlier) in medians.items():
        ratio = Seconds(now.wall / earlier.wall, now.cpu / earlier.cpu)
        ratios.append(ratio)
        yield f"| `{name}` | {now.wall:.2f} | {earlier.wall:.2f} | {ratio.wall:.2f} | {ratio.cpu:.2f} |"
    if with_mean:
        wall, cpu = map(statistics.geometric_mean, zip(*ratios, strict=True))
        yield f"| Geometric mean | | | {wall:.2f} | {cpu:.2f} |"


@click.command()
@click.option("--turns", type=click.IntRange(1), default=5, show_default=True)
@click.option("--part", "parts", type=click.Choice(list(PARTS)), multiple=True, default=list(PARTS))
def main(turns: int, parts: tuple[str, ...]) -> None:
    compileall.compile_dir(ROOT / "nasq", quiet=1)
    with ExitStack() as stack:
        fleets = [stack.enter_context(redis_alone()) for _ in range(2)]
        use_last_release(fleets[1])
        for fleet in fleets:
            fleet.coordinator()
            fleet.wait_until_ready(fleet.start("worker", "--slots", 2, "--tools", "custom"))
        for part in parts:
            title, prepare = PARTS[part]
            medians = _medians(fleets, [prepare(fleet) for fleet in fleets], turns)
            print(*_table(title, medians, with_mean=part == "small"), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
