"""The finalists' policy on simulated jobs, whose true means are known."""

import csv
import gzip
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from random import Random
from statistics import fmean
from typing import NamedTuple

from benchmarks.search.tables import table_path
from nasq.policies.finalists import Trained, Training, choose, compare, next_repeats

SEED_TABLES = (
    *(f"seeds_nb201_{name}" for name in ("cifar10", "cifar100", "imagenet16")),
    *(f"seeds_fcnet_{name}" for name in ("naval", "parkinsons", "protein", "slice")),
)
_SEARCHED = 50
_MOST_FINALISTS = 5


class Architecture(NamedTuple):
    """Its true mean score, for which lower is better, and how to draw its score with a replicate's seed."""

    mean: float
    draw: Callable[[int], float]


class Outcome(NamedTuple):
    is_clear: bool
    is_false: bool
    """Whether the lead is called clear, and the winner is in truth no better."""
    covers: bool
    trainings: float
    """The share of the trainings that it would take to give every finalist all the seeds."""


Draw = Callable[[Random], Sequence[Architecture]]
"""Returns a job's architectures. The first is the baseline."""


def run_job(architectures: Sequence[Architecture], size: int, seeds: int, has_baseline: bool) -> Outcome:
    """Train each architecture once, and confirm the best.

    That first training selects the finalists among all, which is as lucky as a first training can be.
    """

    def train(index: int, replicate: int) -> Training:
        score = architectures[index].draw(replicate)
        return Training(trial=replicate, replicate=replicate, state="succeeded", scores=[score])

    trained = [
        Trained(search_trial=index, baseline=has_baseline and index == 0, trainings=[train(index, 0)])
        for index in range(len(architectures))
    ]
    finalists = {each.search_trial: each for each in choose(trained, size)}
    while repeats := next_repeats(finalists.values(), seeds, size, may_drop=True):
        for index, replicate in repeats:
            trainings = [*finalists[index].trainings, train(index, replicate)]
            finalists[index] = replace(finalists[index], trainings=trainings)
    winner, against, lead = compare(finalists.values())
    true_lead = architectures[against.search_trial].mean - architectures[winner.search_trial].mean
    used = sum(len(each.trainings) for each in finalists.values()) / (seeds * len(finalists))
    return Outcome(lead.low > 0, lead.low > 0 >= true_lead, lead.low <= true_lead <= lead.high, used)


def normal(lead: float = 0, better: int = 0, shared: float = 0, count: int = _SEARCHED) -> Draw:
    """Architectures with noise of 1, of which `better` are ahead of the rest by `lead`.

    `shared` is the size of further noise that a seed adds to all alike.
    """

    def draw(rng: Random) -> list[Architecture]:
        of_seed = cache(lambda replicate: rng.gauss(0, shared))

        def architecture(mean: float) -> Architecture:
            def score(replicate: int) -> float:
                if replicate:
                    return rng.gauss(mean, 1) + of_seed(replicate)
                return rng.gauss(mean, 1) + rng.gauss(0, shared)

            return Architecture(mean, score)

        return [architecture(-lead * (0 < index <= better)) for index in range(count)]

    return draw


@cache
def _runs(table: str) -> list[list[float]]:
    """Return the scores of each row's runs, the best mean first."""
    with gzip.open(table_path(table), "rt", newline="") as file:
        records = list(csv.DictReader(file))
    sign = -1 if "nb201" in table else 1
    rows = (
        [sign * float(text) for name, text in each.items() if "_run" in name and text] for each in records
    )
    return sorted((runs for runs in rows if len(runs) > 2), key=fmean)


def real_noise(table: str, all_equal: bool = False) -> Draw:
    """Rows of a table's best tenth, with their real means or all the same one, and real noise.

    A row has only 3 or 4 runs. So a run's deviation is drawn from those of the row and its 2 neighbours by
    mean, and scaled to their unbiased variance.
    """
    rows = _runs(table)

    def draw(rng: Random) -> list[Architecture]:
        def architecture(place: int) -> Architecture:
            deviations = [
                (run - fmean(runs)) * (len(runs) / (len(runs) - 1)) ** 0.5
                for runs in rows[place : place + 3]
                for run in runs
            ]
            mean = 0 if all_equal else fmean(rows[place + 1])
            return Architecture(mean, lambda replicate: mean + rng.choice(deviations))

        return [architecture(place) for place in rng.sample(range(len(rows) // 10), _SEARCHED)]

    return draw


def measure(draw: Draw, jobs: int, first_seed: int, seeds: int, has_baseline: bool = True) -> list[float]:
    """Return the mean of each field of `Outcome`. N goes round from 1, or without a baseline 2, to 5."""
    sizes = range(2 - has_baseline, _MOST_FINALISTS + 1)
    outcomes = [
        run_job(draw(Random(seed)), sizes[seed % len(sizes)], seeds, has_baseline)
        for seed in range(first_seed, first_seed + jobs)
    ]
    return list(map(fmean, zip(*outcomes, strict=True)))


def rows(jobs: int, first_seed: int, seeds: int, tables: Sequence[str]) -> Iterator[tuple[str, list[float]]]:
    def measured(draw: Draw, has_baseline: bool = True) -> list[float]:
        return measure(draw, jobs, first_seed, seeds, has_baseline)

    yield "All are equal", measured(normal())
    yield "All are equal, with no baseline", measured(normal(), has_baseline=False)
    yield "One leads by 3 times the noise", measured(normal(3, better=1))
    yield "The same, of 6 architectures", measured(normal(3, better=1, count=6))
    yield "All but the baseline lead by 3 times the noise", measured(normal(3, better=_SEARCHED))
    yield "The same, and a seed moves all by 5 times the noise", measured(normal(3, _SEARCHED, shared=5))
    for table in tables:
        yield f"`{table}`, with equal means", measured(real_noise(table, all_equal=True))
        yield f"`{table}`", measured(real_noise(table))
