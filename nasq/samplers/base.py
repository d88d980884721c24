"""The interface of samplers, which choose the architectures to try, and the job history that they read."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from typing import Any, NamedTuple, Protocol

from nasq.spec.values import Params, fingerprint

MEASURED = "measured"
"""The state of the result of a measure trial that has succeeded. Its architecture is yet to be trained."""


class Curve(NamedTuple):
    """How a search trial's result has changed as it trained, and what that has cost."""

    points: Sequence[tuple[float, float]] = ()
    """Some of its steps in rising order, each with the value of the job's metric in its result at that step.

    There are none unless the job stops trials by a model. A value may be NaN.
    """
    seconds: float = 0
    """How long it has run, over its attempts under the current version. 0 if that is not known."""
    starts: int = 1
    """How many attempts those are."""


class Evaluation(NamedTuple):
    """The outcome of a measure or search trial that has ended. Cancelled trials have no result."""

    params: Params
    state: str
    metrics: Mapping[str, float]
    exact: bool = True
    """False if the result comes from an earlier job and only approximately applies to this job.

    The sampler may then still propose the same params.
    """
    suggested: Mapping[str, Any] = {}
    """What an Optuna objective has asked for. See `nasq/runtime/suggestions.py`."""
    curve: Curve = Curve()


class History:
    """A job's measure and search trials, as a sampler sees them.

    `results` and `seen` only grow, so a sampler may cache what it computes from them. All params are in the
    space, except perhaps those of the job's baseline.
    """

    def __init__(self, earlier: Iterable[Iterable[Any]] = ()) -> None:
        self.results = [Evaluation(*fields)._replace(curve=Curve()) for fields in earlier]
        """The results taken over from earlier jobs (a warm start), then this job's own as they ended.

        The former have no curves, since another job's steps and times may mean something else.
        """
        self.earlier_count = len(self.results)
        self.pending: dict[int, Params] = {}
        """The architectures that are under way, by the id of their first trial, oldest first."""
        self.seen = {fingerprint(result.params) for result in self.results if result.exact}
        """The hashes of the params that must not be proposed again: of pending trials and exact results."""
        self.predicted: Sequence[Evaluation] = ()
        """What a model of the learning curves expects of pending trials. It may change with every call."""
        self.has_budget = False
        """Whether the job has a deadline or `max_gpu_hours`, so that the time that a trial takes matters."""
        self.trust: float | None = None
        """The trust in the job's baseline, if it has been worked out from more than this history shows."""

    def with_predicted(self, predicted: Sequence[Evaluation]) -> "History":
        """Return a view of this history that also has the predicted results of some pending trials."""
        view = copy(self)
        view.predicted = predicted
        return view

    def start(self, trial: int, params: Params) -> None:
        """Record a new trial as pending."""
        self.seen.add(fingerprint(params))
        self.pending[trial] = params

    def end(
        self,
        trial: int,
        state: str,
        metrics: Mapping[str, float],
        suggested: Mapping[str, Any] | None = None,
        curve: Curve | None = None,
    ) -> None:
        """Add the result of a pending architecture. It stays pending if it has only been `MEASURED`.

        For a trial that a model has stopped, `metrics` has the predicted final value of the job's metric.
        """
        params = self.pending[trial]
        self.results.append(Evaluation(params, state, metrics, True, suggested or {}, curve or Curve()))
        if state != MEASURED:
            del self.pending[trial]

    def abandon(self, trial: int) -> None:
        """Record that an architecture will get no result. It is still not proposed again."""
        self.pending.pop(trial, None)


class Sampler(Protocol):
    """An algorithm that proposes architectures for one job."""

    def propose(self, history: History, count: int) -> list[Params]:
        """Return `count` different architectures that are not in `history.seen`, the most promising first.

        Fewer are returned only if the space is exhausted, as far as it is known. The proposals depend only on
        the job's spec and its history. They must not depend on earlier calls, whose proposals may have been
        dropped. Every call gets the same `History` object, or a view of it.
        """
