"""`NASQ_TEST_DATA=FOLDER python -m benchmarks.pilot`: pilots replayed on NAS-Bench-201."""

from collections import Counter
from random import Random

import click
from scipy.stats import kendalltau

from benchmarks.search.tables import NB201, table
from nasq import NasJobSpec
from nasq.analysis.pilot import kendall, verdict
from nasq.pilot.job import REPEATS, pilot_architectures, pilot_of


def architectures(space: dict[str, list[str]], count: int, seed: int) -> list[dict[str, str]]:
    """Those that a real pilot of this space would run."""
    job = {"max_parallel_trial_count": 1, "job": {"command": ["true"]}}
    stages = {"search": {"max_trial_count": 1, **job}, "train": {"frequency": 1, **job}}
    spec = pilot_of(
        NasJobSpec.checked({"metric": {"name": "score"}, "space": space, "seed": seed, **stages}), count
    )
    return pilot_architectures(spec, spec.pilot)[:-REPEATS]


@click.command()
@click.option("--runs", type=click.IntRange(1), default=200, show_default=True)
@click.option("--architectures", "count", type=click.IntRange(6), default=10, show_default=True)
def main(runs: int, count: int) -> None:
    print("| Table | Its tau | Covered | Go ahead | Not clear | Train longer | Go ahead, shuffled |")
    print("|---" * 7 + "|")
    for index, name in enumerate(NB201):
        data = table(name)
        cheap, full = zip(*((row["proxy12"], row["val"]) for row in data.rows.values()), strict=True)
        true_tau, found = kendalltau(cheap, full).statistic, Counter()
        for seed in range(index * runs, (index + 1) * runs):
            rows = list(map(data.row, architectures(data.space, count, seed)))
            tau = kendall([(row["proxy12"], row["val"]) for row in rows])
            shuffled = kendall(
                list(zip(Random(seed).sample(cheap, count), (row["val"] for row in rows), strict=True))
            )
            found["covered"] += bool(tau and tau.low <= true_tau <= tau.high)
            found[verdict(count, tau, [])] += 1
            found["shuffled"] += verdict(count, shuffled, []) == "go_ahead"
        columns = ("covered", "go_ahead", "uncertain", "train_longer", "shuffled")
        print(
            f"| {name} | {true_tau:.2f} | "
            + " | ".join(f"{found[each] / runs:.1%}" for each in columns)
            + " |"
        )


main()
