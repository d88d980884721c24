"""Random and grid search."""

from collections.abc import Set
from random import Random
from typing import Protocol

from nasq.spec.job import NasJobSpec
from nasq.spec.space import Space
from nasq.spec.values import Params, fingerprint


class Sampler(Protocol):
    def propose(self, seen: Set[str], count: int) -> list[Params]:
        """`count` new architectures, or fewer if that exhausts the space.

        `seen` has the fingerprint of every architecture that the job already holds, and only grows
        from call to call. Proposals may be dropped by the caller, so only `seen` says what is taken.
        """


class RandomSampler:
    _DRAWS = 1000

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._seed = seed

    def propose(self, seen: Set[str], count: int) -> list[Params]:
        fresh: dict[str, Params] = {}
        while len(fresh) < count and (params := self._next(seen, fresh)) is not None:
            fresh[fingerprint(params)] = params
        return list(fresh.values())

    def _next(self, seen: Set[str], fresh: dict[str, Params]) -> Params | None:
        def is_new(params: Params) -> bool:
            return (key := fingerprint(params)) not in seen and key not in fresh

        taken, size = len(seen) + len(fresh), self._space.count()
        if size is not None and taken >= size:
            return None
        # Seeded by position, so that the order does not depend on how proposals are batched.
        rng = Random(f"{self._seed}:{taken}")
        draws = (self._space.sample(rng) for _ in range(self._DRAWS if size is None else 20))
        if (drawn := next(filter(is_new, draws), None)) is not None or size is None:
            return drawn
        # What is left is rarely drawn. Among any `taken + 1` architectures, one is new.
        start = rng.randrange(size)
        return next(filter(is_new, (self._space.at((start + i) % size) for i in range(taken + 1))), None)


class GridSampler:
    """Every architecture in declared order, the last decision changing fastest."""

    def __init__(self, space: Space, seed: int) -> None:
        self._space = space
        self._size = space.count() or 0
        self._first_unseen = 0

    def propose(self, seen: Set[str], count: int) -> list[Params]:
        fresh: list[Params] = []
        index = self._first_unseen
        while len(fresh) < count and index < self._size:
            params = self._space.at(index)
            index += 1
            if fingerprint(params) not in seen:
                fresh.append(params)
            elif not fresh:
                self._first_unseen = index
        return fresh


SAMPLERS: dict[str, type[RandomSampler | GridSampler]] = {"random": RandomSampler, "grid": GridSampler}


def sampler_for(spec: NasJobSpec) -> Sampler:
    return SAMPLERS[spec.algorithm](spec.space, spec.seed)
