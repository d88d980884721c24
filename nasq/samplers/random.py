"""Random search."""

from random import Random

from nasq.samplers.base import History
from nasq.samplers.baseline import Baseline
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint


class RandomSampler:
    """Proposes random architectures, without repeating any."""

    _DRAWS = 1000
    """A continuous space counts as exhausted if this many draws in a row give nothing new."""

    def __init__(self, spec: NasJobSpec) -> None:
        self._space = spec.space
        self._size = spec.space.count()
        self._seed = spec.seed
        self._outside_key = Baseline(spec).outside_key

    def propose(self, history: History, count: int) -> list[Params]:
        return self.fill({}, history.seen, count)

    def fill(self, proposals: dict[str, Params], seen: set[str], count: int) -> list[Params]:
        """Add random architectures to `proposals` until there are `count`, and return them all.

        `proposals` is keyed by each architecture's hash. Architectures whose hashes are in `seen` are
        skipped.
        """
        while len(proposals) < count:
            params = self._next(seen, proposals)
            if params is None:
                break
            proposals[fingerprint(params)] = params
        return list(proposals.values())

    def _next(self, seen: set[str], proposals: dict[str, Params]) -> Params | None:
        """Draw an architecture that is neither seen nor proposed. Return None if the space is exhausted."""

        def is_new(params: Params) -> bool:
            key = fingerprint(params)
            return key not in seen and key not in proposals

        taken, size = len(seen) + len(proposals), self._size
        if self._outside_key in seen:
            taken -= 1
        if size is not None and taken >= size:
            return None
        # Seeded by position, so that the order does not depend on how proposals are batched.
        rng = Random(f"{self._seed}:{taken}")
        tries = self._DRAWS if size is None else 20
        draws = (self._space.sample(rng) for _ in range(tries))
        drawn = next(filter(is_new, draws), None)
        if drawn is not None or size is None:
            return drawn
        # The unseen architectures are rarely drawn, so scan in order: among any `taken + 1`, one is new.
        start = rng.randrange(size)
        return next(filter(is_new, (self._space.at((start + i) % size) for i in range(taken + 1))), None)
