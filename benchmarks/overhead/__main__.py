"""`sudo python -m benchmarks.overhead`, with the `demo` and `benchmarks` extras installed."""

import os
import statistics
import subprocess
import sys

import click

from benchmarks.overhead import contention, large_fleet, race, scale, script, stopping

OTHERS = {
    "script": script.with_and_without_preload,
    "slots": scale.many_slots,
    "long": scale.long_job,
    "neighbour": contention.neighbour,
    "backlog": contention.backlog,
    "renewal": large_fleet.renewal,
    "start": large_fleet.start,
    "fleet": large_fleet.busy,
    "decision": stopping.decision,
    "suspending": stopping.simulated_slots,
    "suspending-real": stopping.real_slots,
}
PARTS = (*race.TRIALS, *OTHERS)


def measure(part: str) -> dict[str, float]:
    if part in OTHERS:
        return OTHERS[part]()
    rates = {system: race.trials_a_second(system, part) for system in race.TRIALS[part]}
    ratios = {
        f"nasq over {system}": rates["nasq"] / rate for system, rate in rates.items() if system != "nasq"
    }
    return {f"{system}, trials a second": rate for system, rate in rates.items()} | ratios


@click.command()
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True)
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
def main(runs: int, parts: tuple[str, ...]) -> None:
    if "ISOLATED" not in os.environ:
        # Ray looks for a route to the outside when it starts.
        again = [sys.executable, "-m", "benchmarks.overhead", *sys.argv[1:]]
        isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *again]
        sys.exit(subprocess.run(isolated, env=os.environ | {"ISOLATED": "1"}).returncode)
    for part in parts:
        results = [measure(part) for _ in range(runs)]
        print(f"| {part} | Median | Runs |\n|---|---|---|")
        for name in results[0]:
            values = [each[name] for each in results]
            print(f"| {name} | {statistics.median(values):.4g} | {', '.join(f'{v:.4g}' for v in values)} |")
        print(flush=True)


main()
