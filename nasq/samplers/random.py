"""Random search."""

from random import Random

from nasq.samplers.base import History
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint


class RandomSampler:
    _DRAWS = 1000

    def __init__(self, spec: NasJobSpec) -> None:
        self._space = spec.space
        self._size = spec.space.count()
        self._seed = spec.seed

    def propose(self, history: History, count: int) -> list[Params]:
        return self.fill({}, history.seen, count)

    def fill(self, fresh: dict[str, Params], seen: set[str], count: int) -> list[Params]:
        """Add to the `fresh` proposals, which are by fingerprint, until there are `count`."""
        while len(fresh) < count and (params := self._next(seen, fresh)) is not None:
            fresh[fingerprint(params)] = params
        return list(fresh.values())

    def _next(self, seen: set[str], fresh: dict[str, Params]) -> Params | None:
        def is_new(params: Params) -> bool:
            return (key := fingerprint(params)) not in seen and key not in fresh

        taken, size = len(seen) + len(fresh), self._size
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
