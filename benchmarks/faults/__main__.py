"""`python -m benchmarks.faults`. It needs root and iproute2, and exits with 1 if a guarantee was broken."""

import json
import os
import sys
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import click

from benchmarks.faults.campaign import Campaign
from benchmarks.faults.checker import violations
from benchmarks.faults.figures import figures
from benchmarks.faults.rig import Rig


@click.command()
@click.option("--seed", default=0, help="Chooses the faults, their targets and their lengths.")
@click.option("--faults", default=300, help="At least this many, and one of each kind.")
@click.option("--trials", default=5000, help="At least this many search trials.")
@click.option("--budget", default=250, help="Search trials in each job.")
@click.option("--together", default=0.25, help="The share of the fleet's faults that strike with a worker's.")
@click.option("--lease", default=4.0, help="Seconds.")
@click.option("--keep", type=click.Path(path_type=Path), help="A new folder for the logs and the evidence.")
@click.option("--apart", is_flag=True, hidden=True)
def main(
    seed: int,
    faults: int,
    trials: int,
    budget: int,
    together: float,
    lease: float,
    keep: Path | None,
    apart: bool,
) -> None:
    if not apart:
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        os.execvp(
            "unshare",
            [
                "unshare",
                "--net",
                "--mount",
                sys.executable,
                "-m",
                "benchmarks.faults",
                "--apart",
                *sys.argv[1:],
            ],
        )
    with ExitStack() as stack:
        folder = (
            keep.absolute()
            if keep
            else Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nasq-")))
        )
        folder.mkdir(exist_ok=not keep)
        rig = stack.enter_context(closing(Rig(folder, lease)))
        evidence = Campaign(rig, budget).run(seed, faults, trials, together)
        (folder / "evidence.json").write_text(json.dumps(evidence))
    broken = violations(evidence)
    print(json.dumps({**figures(evidence), "violations": broken}, indent=2))
    sys.exit(1 if broken else 0)


main()
