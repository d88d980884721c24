"""`python -m benchmarks.gpu --python PYTHON_WITH_TORCH`, on a machine with an idle NVIDIA GPU."""

import json
import os
import subprocess
import sys
from statistics import median

import click

from benchmarks.gpu import rates

PRELOAD = ["torch", "torch._dynamo"]
PARTS = ("open", "loop", "defaults", "cold")


def print_cost_of_opening_cuda(python: str) -> None:
    def medians(*arguments: str) -> dict[str, float]:
        command = [python, rates.CODE / "open_cuda.py", *arguments]
        runs = [json.loads(subprocess.check_output(command)) for _ in range(3)]
        return {step: median(run[step] for run in runs) for step in runs[0]}

    fresh, forked = medians("fresh"), medians("forked", *PRELOAD)
    print("| Seconds | Fresh process | Forked |\n|---|---|---|")
    for step in fresh:
        print(f"| {step} | {fresh[step]:.2f} | {forked[step]:.2f} |")
    print(f"| Total | {sum(fresh.values()):.2f} | {sum(forked.values()):.2f} |\n", flush=True)


def print_row(name: str, result: rates.Result, loop: rates.Result | None) -> None:
    ratio = f"{result.trials_a_minute / loop.trials_a_minute:.2f}" if loop else ""
    cells = [
        name,
        f"{result.trials_a_minute:.1f}",
        ratio,
        str(result.trials),
        f"{result.accuracy:.3f}",
        f"{result.busy:.0f}%",
    ]
    print("|", " | ".join(cells + [f"{seconds:.2f}" for seconds in result.phases]), "|", flush=True)


@click.command()
@click.option("--python", default=sys.executable, help="An interpreter that has PyTorch with CUDA.")
@click.option("--gpu", default="0", show_default=True, help="The GPU's index or UUID.")
@click.option("--part", "parts", type=click.Choice(PARTS), multiple=True, default=PARTS)
@click.option("--at-once", "counts", type=click.IntRange(1, 1000), multiple=True, default=(1, 2, 4, 8))
def main(python: str, gpu: str, parts: tuple[str, ...], counts: tuple[int, ...]) -> None:
    os.environ |= {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": gpu}
    if "open" in parts:
        print_cost_of_opening_cuda(python)
    phases = [f"{name}, s" for name in rates.STEPS.values() if name]
    columns = ["", "Trials a minute", "Over the loop", "Trials timed", "Accuracy", "GPU busy", *phases]
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
    if loop := rates.plain_loop(python, gpu) if "loop" in parts else None:
        print_row("Plain loop", loop, loop)
    for part, preload in (("defaults", []), ("cold", False)):
        for count in counts if part in parts else ():
            print_row(f"{count} at once, {part}", rates.through_nasq(python, gpu, count, preload), loop)


main()
