"""Send a folder of small files through S3, and fetch it, beside `rclone copy`: `python -m benchmarks.data`.

Each time and each peak of memory is that of a whole command. "A tenth" has a tenth of the files and the size.
Nothing is deleted before the end, since ext4 creates files slowly just after many were deleted.
"""

import json
import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import click
import psutil

from nasq import NasJobSpec
from tests.harness import NASQ, Fleet, job_spec, until
from tests.support.seaweed import KEYS, Seaweed
from tests.trials.reading import checksum

SLOTS = 4
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
FETCH = """
import sys
from nasq import NasJobSpec
from nasq.settings import load_settings
from nasq.worker.assets.data import fetched_data
with fetched_data(load_settings(), NasJobSpec.model_validate_json(sys.argv[1])):
    pass
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes} MB"


def make_data(folder: Path, files: int, size: int) -> None:
    """Write files of random content, whose sizes vary from half their mean to one and a half times it."""
    draw, mean = random.Random(files), size // files
    for number in range(files):
        path = folder / f"class-{number // 1000}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(draw.randbytes(draw.randint(mean // 2, mean * 3 // 2)))


def cost_of(fleet: Fleet, *words: object, env: dict[str, str] | None = None) -> Cost:
    os.sync()  # or this command would pay for the writes of the one before it
    started = time.monotonic()
    process = fleet.start("-c", PEAK, *words, program=[sys.executable], env=env)
    assert process.wait() == 0, process.err()
    return Cost(time.monotonic() - started, round(int(process.out().split()[-1]) * 1024 / 1e6))


def send_and_fetch(fleet: Fleet, data: Path) -> tuple[Cost, Cost, NasJobSpec]:
    """Submit a job that no worker takes, and fetch its data into an empty NASQ_HOME."""
    spec = job_spec(1, name=data.name, data={"photos": data})
    upload = cost_of(fleet, *NASQ, "submit", fleet.write(spec))
    job = fleet.client.job(data.name)
    job.cancel()
    home = fleet.folder / f"home-for-{data.name}"
    fetch = cost_of(
        fleet, sys.executable, "-c", FETCH, job.spec.model_dump_json(), env={"NASQ_HOME": str(home)}
    )
    return upload, fetch, job.spec


def copy_with_rclone(fleet: Fleet, s3: Seaweed, data: Path) -> tuple[Cost, Cost]:
    remote = {"TYPE": "s3", "PROVIDER": "SeaweedFS", "ENDPOINT": s3.endpoint, "ENV_AUTH": "true"}
    env = KEYS | {f"RCLONE_CONFIG_PEER_{name}": value for name, value in remote.items()}
    upload = cost_of(fleet, "rclone", "copy", data, "peer:nasq/rclone", env=env)
    fetch = cost_of(fleet, "rclone", "copy", "peer:nasq/rclone", fleet.folder / "copied", env=env)
    return upload, fetch


def share_sent_after_a_change(fleet: Fleet, s3: Seaweed, data: Path, size: int) -> float:
    def objects() -> set[tuple[str, int, str]]:
        listed = s3.bucket.list(f"{fleet.mark}/data").collect()
        return {(each["path"], each["size"], str(each["last_modified"])) for each in listed}

    before = objects()
    with min(data.glob("*/*")).open("ab") as file:
        file.write(b"changed")
    fleet.client.submit(job_spec(1, data={"photos": data})).cancel()
    return sum(written for _, written, _ in objects() - before) / size


def train_on_two_machines(fleet: Fleet, spec: NasJobSpec, expected: int) -> dict[str, int]:
    """Fill all slots of two workers with trials that read every file. Return the fetches of each worker."""
    workers = {
        name: psutil.Process(fleet.worker(name, slots=SLOTS, env={"NASQ_HOME": str(fleet.folder / name)}).pid)
        for name in ("one", "two")
    }
    fetches: dict[str, set[int]] = {name: set() for name in workers}
    gate = fleet.gates / "all-run"
    block = {"function": "reading:run", "args": {"gate": str(gate)}}
    job = fleet.client.submit(job_spec(2 * SLOTS, 2 * SLOTS, job=block, data=spec.data))

    def has_ended() -> bool:
        for name, worker in workers.items():
            for process in worker.children(recursive=True):
                with suppress(psutil.Error):
                    if "nasq.datasets.fetch_process" in process.cmdline():
                        fetches[name].add(process.pid)
        if len(job.trials(state="running")) == 2 * SLOTS:
            gate.touch()
        return not job.summary().active

    until(has_ended, 3600, pause=0.2)
    assert [trial.value for trial in job.trials()] == [expected] * 2 * SLOTS, job.reason
    return {name: len(pids) for name, pids in fetches.items()}


def milliseconds_per_trial(fleet: Fleet, data: dict[str, object]) -> float:
    """Return the median time from one trial to the next, when they do nothing and run in turn."""
    job = fleet.client.submit(job_spec(20, 1, job={"function": "reading:clock"}, data=data))
    assert job.wait(3600).state == "succeeded", job.reason
    times = sorted(trial.value for trial in job.trials())
    return round(1000 * statistics.median(later - earlier for earlier, later in pairwise(times)), 1)


def measure(fleet: Fleet, s3: Seaweed, files: int, size: int, with_rclone: bool) -> dict[str, object]:
    tenth, whole = fleet.folder / "tenth", fleet.folder / "whole"
    make_data(tenth, files // 10, size // 10)
    make_data(whole, files, size)
    expected = checksum(whole)
    *of_tenth, tenth_spec = send_and_fetch(fleet, tenth)
    *of_whole, spec = send_and_fetch(fleet, whole)
    figures: dict[str, object] = {"files": files, "MB": size // 10**6}
    for step, small, large in zip(("upload", "fetch"), of_tenth, of_whole, strict=True):
        figures[step] = str(large)
        figures[f"{step} of a tenth"] = str(small)
        figures[f"{step}, times as long as a tenth"] = round(large.seconds / small.seconds, 1)
    if with_rclone:
        for step, own, peer in zip(
            ("upload", "fetch"), of_whole, copy_with_rclone(fleet, s3, whole), strict=True
        ):
            figures[f"{step} by rclone"] = str(peer)
            figures[f"{step}, share of rclone's time"] = round(own.seconds / peer.seconds, 2)
    figures["sent after one file changed"] = f"{share_sent_after_a_change(fleet, s3, whole, size):.4%}"
    whole.rename(fleet.folder / "moved")  # so that only the store can supply it
    fleet.coordinator()
    figures[f"fetches of each worker, with {SLOTS} slots"] = train_on_two_machines(fleet, spec, expected)
    kinds = {"no data": {}, "a tenth": tenth_spec.data, "all": spec.data}
    rounds = [{name: milliseconds_per_trial(fleet, data) for name, data in kinds.items()} for _ in range(3)]
    figures["ms for each trial"] = {name: min(each[name] for each in rounds) for name in kinds}
    return figures


@click.command()
@click.option("--files", default=100_000, help="The number of files.")
@click.option("--size", default=2000, help="Their size in MB. The run needs eight times that of free disk.")
@click.option("--rclone/--no-rclone", default=True, help="Whether to compare with rclone, from PATH.")
def main(files: int, size: int, rclone: bool) -> None:
    if rclone and not shutil.which("rclone"):
        raise click.UsageError("rclone is not in PATH; install it, or give --no-rclone")
    with tempfile.TemporaryDirectory(prefix="nasq-") as name:
        folder = Path(name)
        (folder / "s3").mkdir()
        with closing(Seaweed(folder / "s3")) as s3, closing(Fleet(folder, s3=s3)) as fleet:
            print(json.dumps(measure(fleet, s3, files, size * 10**6, rclone), indent=2))


if __name__ == "__main__":
    main()
