"""A worker's memory while a large model goes to S3 and comes back: `python -m benchmarks.artifacts`.

The trial saves the model as a checkpoint and as its output, and its worker is drained in between. So the
file is copied aside, uploaded, restored and downloaded. The peer is the same library, sending it whole.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import click
import psutil

from tests.harness import NASQ, Fleet, command, job_spec, until
from tests.support.seaweed import KEYS, Seaweed

TRIAL = """
if [ "$NASQ_ATTEMPT" = 1 ]; then head -c "$0" /dev/urandom >"$NASQ_CHECKPOINT_DIR/model"; sleep 600; fi
cp "$NASQ_CHECKPOINT_DIR/model" "$NASQ_OUTPUT_DIR" && echo score=1
"""
PEER = """
import pathlib, sys, obstore.store
options = {"allow_http": True, "timeout": "10m"}
store = obstore.store.S3Store("nasq", endpoint=sys.argv[1], client_options=options)
store.put("peer", pathlib.Path(sys.argv[2]).read_bytes())
"""


def megabytes(worker: subprocess.Popen[bytes], field: str) -> float:
    """Of the worker and its slots, by the kernel's count: VmRSS is now, and VmHWM the peak."""
    pids = [worker.pid, *(slot.pid for slot in psutil.Process(worker.pid).children())]
    lines = (line for pid in pids for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return sum(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def peak_of(fleet: Fleet, *words: object, env: dict[str, str] | None = None) -> int:
    report = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    report += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    said = fleet.nasq("-c", report, *words, program=[sys.executable], env=env).out()
    return round(int(said.split()[-1]) * 1024 / 1e6)


@click.command()
@click.option("--size", default=1000, help="The model's size in MB.")
def main(size: int) -> None:
    with tempfile.TemporaryDirectory(prefix="nasq-") as name:
        folder = Path(name)
        (folder / "s3").mkdir()
        with closing(Seaweed(folder / "s3")) as s3, closing(Fleet(folder, s3=s3)) as fleet:
            block = command("sh", "-c", TRIAL, str(size * 10**6), metric_patterns={"score": r"score=(\d)"})
            saving = fleet.worker("saving")
            idle, started = megabytes(saving, "VmRSS"), time.monotonic()
            job = fleet.client.submit(job_spec(1, job=block))
            until(lambda: job.trial(1).saved, 600)
            rises = {"worker that saves while the trial runs": megabytes(saving, "VmHWM") - idle}
            saving.terminate()
            saving.wait(60)
            restoring = fleet.worker("restoring")
            assert job.wait(600).state == "succeeded", job.reason
            rises["worker that restores, and saves the output"] = megabytes(restoring, "VmHWM") - idle
            client = peak_of(fleet, *NASQ, "download", job.id, "winner")
            seconds = time.monotonic() - started
            assert (folder / "winner" / "model").stat().st_size == size * 10**6
            peer = peak_of(fleet, sys.executable, "-c", PEER, s3.endpoint, "winner/model", env=KEYS)
    figures = {
        "model, MB": size,
        "rise in memory, MB": {who: round(rise) for who, rise in rises.items()},
        "peak of nasq download, MB": client,
        "peak of an upload in one piece, MB": peer,
        "largest rise as a share of that": round(max(rises.values()) / peer, 2),
        "seconds": round(seconds),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
