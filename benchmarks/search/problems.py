"""What is searched. The made-up problems draw a new landscape from each seed."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from random import Random
from typing import Any

from benchmarks.search.tables import NB201, table
from nasq.spec.values import Params, fingerprint


@dataclass(frozen=True)
class Measured:
    score: float
    """What the sampler is told. Higher is better."""
    regret: float
    """How far it truly is from the best that the problem allows."""
    size: float = 0
    """What the problem's limit applies to."""
    costs: tuple[float, ...] = ()
    """Further objectives. They are positive, and lower is better."""


@dataclass(frozen=True)
class Problem:
    space: dict[str, Any]
    run: Callable[[Params], Measured | None]
    """None for a trial that fails."""
    max_size: float | None = None
    costs: int = 0


def replayed(name: str, column: str = "val") -> Problem:
    data = table(name)
    best = data.column(column)[0]

    def run(params: Params) -> Measured | None:
        row = data.row(params)
        return Measured(row[column], best - row[column]) if row else None

    return Problem(data.space, run)


def limited(seed: int) -> Problem:
    """NAS-Bench-201 under 400,000 parameters, which shuts out each data set's best networks."""
    data, limit = table(NB201[seed % 3]), 400_000
    best = max(row["val"] for row in data.rows.values() if row["params"] <= limit)

    def run(params: Params) -> Measured | None:
        row = data.row(params)
        return Measured(row["val"], best - row["val"], row["params"]) if row else None

    return Problem(data.space, run, limit)


def wide(seed: int) -> Problem:
    """32 decisions: an architecture of each of five tables, scored by their mean accuracy."""
    parts = {name: table(name) for name in (*NB201, "nb_macro_cifar10", "tnb101_micro_class_object")}
    best = sum(data.column("val")[0] for data in parts.values()) / len(parts)

    def run(params: Params) -> Measured:
        score = sum(data.row(params[name])["val"] for name, data in parts.items()) / len(parts)
        return Measured(score, best - score)

    return Problem({name: data.space for name, data in parts.items()}, run)


def conditional(seed: int) -> Problem:
    """One to six blocks of four kinds. Each one's worth depends on its options, place and neighbour."""
    options = {
        "conv": {"kernel": [1, 3, 5, 7], "filters": [16, 32, 64, 128], "norm": ["batch", "layer", "none"]},
        "attention": {"heads": [1, 2, 4, 8], "position": ["learnt", "rotary", "none"]},
        "pool": {"how": ["max", "mean"]},
        "skip": {},
    }
    block = {"type": "branch", "options": options}
    space = {
        "stem": ["plain", "patch", "deep"],
        "blocks": {"type": "repeat", "min": 1, "max": 6, "of": block},
    }

    def effect(spread: float, *of: object) -> float:
        return Random(f"{seed}:{of}").gauss(0, spread)

    def own(kind: str, place: int, name: str, value: object) -> float:
        return effect(0.4, kind, name, value) + effect(0.3, kind, place, name, value)

    def link(place: int, before: str, kind: str) -> float:
        return 0.3 + effect(0.5, kind) + effect(0.6, place, kind) + effect(0.4, before, kind)

    best, ending = -math.inf, {stem: effect(0.5, stem) for stem in space["stem"]}
    for place in range(6):
        ending = {
            kind: max(total + link(place, before, kind) for before, total in ending.items())
            + sum(max(own(kind, place, name, v) for v in values) for name, values in choices.items())
            for kind, choices in options.items()
        }
        best = max(best, *ending.values())

    def run(params: Params) -> Measured:
        kinds = [params["stem"], *(each["kind"] for each in params["blocks"])]
        true = effect(0.5, params["stem"]) + sum(link(i, *pair) for i, pair in enumerate(pairwise(kinds)))
        for place, each in enumerate(params["blocks"]):
            true += sum(own(each["kind"], place, name, each[name]) for name in options[each["kind"]])
        return Measured(true + effect(0.2, fingerprint(params)), best - true)

    return Problem(space, run)


def mixed(seed: int) -> Problem:
    """Training settings. The best rate moves with the optimizer and the batch, and a high one diverges."""
    space = {
        "lr": {"type": "float", "low": 1e-5, "high": 1, "log": True},
        "decay": {"type": "float", "low": 1e-7, "high": 1e-1, "log": True},
        "dropout": {"type": "float", "low": 0, "high": 0.8},
        "smoothing": {"type": "float", "low": 0, "high": 0.3},
        "width": {"type": "int", "low": 16, "high": 1024, "log": True},
        "depth": {"type": "int", "low": 1, "high": 12},
        "batch": [16, 32, 64, 128, 256],
        "optimizer": ["adam", "lion", "rmsprop", "sgd"],
        "activation": ["elu", "gelu", "relu", "silu", "tanh"],
    }
    rng = Random(seed)
    rates = {name: rng.uniform(-3.8, -1.7) for name in space["optimizer"]}
    costs = {name: rng.uniform(0, 1.5) for name in space["optimizer"] + space["activation"]}
    least = sum(min(costs[name] for name in space[group]) for group in ("optimizer", "activation"))
    decay, dropout, width = rng.uniform(-6, -2), rng.uniform(0.15, 0.5), 2 ** rng.uniform(6, 9.5)
    depth, batch = rng.randint(3, 10), rng.choice(space["batch"])

    def run(params: Params) -> Measured | None:
        too_fast = (
            math.log10(params["lr"]) - rates[params["optimizer"]] - math.log10(params["batch"] / 64) / 2
        )
        if too_fast > 1.3:
            return None
        wider = math.log2(params["width"] / width)
        regret = (
            8 * math.log1p(too_fast**2 * (2 if too_fast > 0 else 1))
            + 0.25 * (math.log10(params["decay"]) - decay + too_fast / 2) ** 2
            + 15 * (params["dropout"] - dropout - 0.05 * wider) ** 2
            + 0.25 * wider**2
            + 0.3 * abs(params["depth"] - depth)
            + 0.15 * abs(math.log2(params["batch"] / batch))
            + costs[params["optimizer"]]
            + costs[params["activation"]]
            - least
        )
        return Measured(95 - regret + Random(f"{seed}:{fingerprint(params)}").gauss(0, 0.1), regret)

    return Problem(space, run)


HARD = {"conditional": conditional, "wide": wide, "mixed": mixed, "limited": limited}
