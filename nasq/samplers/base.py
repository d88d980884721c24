"""What a sampler knows of a job, and what it must do with it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Protocol

from nasq.spec.values import Params, fingerprint


class Result(NamedTuple):
    """A search trial that has ended, in any state but cancelled."""

    params: Params
    state: str
    metrics: Mapping[str, float]
    exact: bool = True
    """False for a mere hint from an earlier job, whose params may still be proposed."""


class History:
    """`results` and `seen` only grow, so a sampler may keep what it has worked out from them."""

    def __init__(self, earlier: Iterable[Iterable[Any]] = ()) -> None:
        self.results = [Result(*fields) for fields in earlier]
        """Those of a warm start, and then the job's own in the order of their completions."""
        self.pending: dict[int, Params] = {}
        """The trials that have not ended, oldest first."""
        self.seen = {fingerprint(result.params) for result in self.results if result.exact}
        """The fingerprints of both."""

    def start(self, trial: int, params: Params) -> None:
        self.seen.add(fingerprint(params))
        self.pending[trial] = params

    def end(self, trial: int, state: str, metrics: Mapping[str, float]) -> None:
        self.results.append(Result(self.pending.pop(trial), state, metrics))


class Sampler(Protocol):
    def propose(self, history: History, count: int) -> list[Params]:
        """`count` different architectures that are not in `history.seen`, the most promising first.

        Fewer only if that exhausts the space. They depend on the job and the history alone, and not on
        earlier calls, whose proposals may have been dropped. Every call gets the same `History`.
        """
