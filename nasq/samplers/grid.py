"""Grid search."""

from nasq.samplers.base import History
from nasq.spec.job import NasJobSpec
from nasq.spec.values import Params, fingerprint


class GridSampler:
    """Proposes every architecture of the search space in order. The last parameter changes fastest."""

    def __init__(self, spec: NasJobSpec) -> None:
        self._space = spec.space
        self._size = spec.space.count() or 0
        self._first_unseen = 0

    def propose(self, history: History, count: int) -> list[Params]:
        proposals: list[Params] = []
        index = self._first_unseen
        while len(proposals) < count and index < self._size:
            params = self._space.at(index)
            index += 1
            if fingerprint(params) not in history.seen:
                proposals.append(params)
            elif not proposals:
                self._first_unseen = index
        return proposals
