"""The cost of TLS, for empty trials and for a large model: `python -m benchmarks.tls`.

One fleet has a Redis and a SeaweedFS with the certificates of `make up`, and another has them without TLS.
They take turns, and each figure is a median. Both ends of each connection run on this machine's cores.
"""

import json
import os
import shutil
import statistics
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from pathlib import Path

import click

from benchmarks.overhead.rig import job, rate, stamps
from tests.harness import Fleet, command, job_spec
from tests.support.seaweed import Seaweed
from tests.support.tls import Authority, TlsFleet

SLOTS = 2
TARGET = 0.8


def start_fleet(stack: ExitStack, folder: Path, authority: Authority | None) -> Fleet:
    (folder / "s3").mkdir(parents=True)
    s3 = stack.enter_context(closing(Seaweed(folder / "s3", authority=authority)))
    if authority:
        fleet = stack.enter_context(closing(TlsFleet(folder, authority, s3)))
    else:
        fleet = stack.enter_context(closing(Fleet(folder, s3=s3)))
    fleet.env["STAMPS"] = str(folder / "stamps")
    fleet.coordinator()
    fleet.worker("only", slots=SLOTS)
    return fleet


def empty_trials(fleet: Fleet, count: int) -> float:
    """Return trials a second, without each slot's first."""
    Path(fleet.env["STAMPS"]).unlink(missing_ok=True)
    assert fleet.run(job("empty", count, 2 * SLOTS, {})).state == "succeeded"
    return rate(stamps(fleet)[SLOTS:, 1])


def up_and_down(fleet: Fleet, model: Path) -> tuple[float, float]:
    """Return the MB a second of a job whose one trial has this model at once, and of its download."""
    script = 'ln "$0" "$NASQ_OUTPUT_DIR" && echo score=1'
    block = command("sh", "-c", script, str(model), metric_patterns={"score": r"score=(\d)"})
    os.sync()  # so that neither fleet waits for the disk to take the other's bytes
    started = time.monotonic()
    finished = fleet.run(job_spec(1, job=block))
    up = time.monotonic() - started
    assert finished.state == "succeeded", finished.reason
    os.sync()
    started = time.monotonic()
    folder = finished.download(fleet.folder / "winner")
    down = time.monotonic() - started
    size = model.stat().st_size
    assert (folder / model.name).stat().st_size == size
    shutil.rmtree(folder)
    finished.delete()
    return size / 1e6 / up, size / 1e6 / down


@click.command()
@click.option("--size", default=1000, help="The model's size in MB.")
@click.option("--trials", default=300, type=click.IntRange(2 * SLOTS), help="Empty trials in each turn.")
@click.option("--turns", default=3, type=click.IntRange(1))
def main(size: int, trials: int, turns: int) -> None:
    rates: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nasq-")))
        with (model := folder / "model").open("wb") as file:
            file.writelines(os.urandom(10**6) for _ in range(size))
        kinds = {"plain": None, "TLS": Authority(folder)}
        fleets = [(kind, start_fleet(stack, folder / kind, authority)) for kind, authority in kinds.items()]
        for _ in range(turns):
            for kind, fleet in fleets:
                rates["empty trials a second"][kind].append(empty_trials(fleet, trials))
            for kind, fleet in fleets:
                up, down = up_and_down(fleet, model)
                rates["model up, MB a second"][kind].append(up)
                rates["model down, MB a second"][kind].append(down)
                rates["model up and then down, MB a second"][kind].append(1 / (1 / up + 1 / down))
            fleets.reverse()
    figures: dict[str, object] = {"model, MB": size}
    for name, found in rates.items():
        ratio = statistics.median(found["TLS"]) / statistics.median(found["plain"])
        each = {kind: [round(value, 1) for value in values] for kind, values in found.items()}
        figures[name] = {**each, "ratio": round(ratio, 2), f"at least {TARGET}": ratio >= TARGET}
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
