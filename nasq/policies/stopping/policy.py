"""Decide which search trials go on, are suspended or are stopped, and what gets the next free slots."""

from nasq.policies.stopping.facts import Decisions, SearchFacts
from nasq.samplers.base import History
from nasq.spec.job import NasJobSpec


class StoppingPolicy:
    """The early stopping policy of one job. It also proposes the job's new architectures."""

    def __init__(self, spec: NasJobSpec) -> None:
        self._spec = spec

    def decide(self, history: History, facts: SearchFacts) -> Decisions:
        """Return what to do now. That depends only on the spec and the arguments.

        Every call gets the same `History` object.
        """
        raise NotImplementedError
