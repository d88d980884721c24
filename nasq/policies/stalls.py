"""Decide when a silent trial is flagged as stalled, and when it is restarted. Times are in seconds.

A trial that hangs cannot be told from one that works in silence: a hung NCCL call keeps its CPU and GPU busy,
and a healthy download keeps neither. So each restart gives the trial much longer, and it fails only after a
silence that is very long by any measure.
"""

from dataclasses import dataclass

_FACTOR = 5
_SHORTEST_IN_LEASES = 10
_WITHOUT_PEERS_IN_LEASES = 120
_RESTART_FACTOR = 3
"""A trial is restarted this many times later than it is flagged, which gives its owner time to look."""
_GROWTH = 4
_HOPELESS_IN_LEASES = 1440
_TRAINING_IN_SEARCH_TRIALS = 100
"""Code that prints only at its end is silent this many times longer in a training than in a search trial."""


@dataclass(frozen=True, kw_only=True)
class Baseline:
    """What a trial's silence is compared with. Each `longest` is of silences that have ended well."""

    longest_of_peers: float | None = None
    """That of the stage's trials that have succeeded, or None if none has."""
    longest_of_search: float | None = None
    """For a train trial, that of the search trials that have succeeded."""
    own_longest: float = 0
    has_steps: bool = False
    """Whether the attempt has reported its metric step by step, so that it has shown its own pace."""
    unsaved: float = 0
    """How much work a restart would lose."""
    stalls: int = 0
    """How many earlier attempts of the trial have stalled."""

    @property
    def usual(self) -> float | None:
        """The longest silence that is known to be healthy, or None if too little is known."""
        if self.longest_of_peers is None and not self.has_steps:
            return None
        return max(self.longest_of_peers or 0, self.own_longest)


def shortest_stall(lease_seconds: float) -> float:
    """Return the silence below which no trial is flagged as stalled."""
    return _SHORTEST_IN_LEASES * lease_seconds


def has_stalled(silence: float, usual: float | None, lease_seconds: float) -> bool:
    """Whether a trial has been silent for far longer than is `usual`; see `Baseline.usual`."""
    return silence > _flagged_after(usual, lease_seconds)


def restarted_after(baseline: Baseline, lease_seconds: float) -> float:
    """Return the silence after which a trial with no `stall_timeout` is stopped.

    It is never shorter than the work that the restart would lose.
    """
    first = _RESTART_FACTOR * _flagged_after(baseline.usual, lease_seconds)
    if baseline.usual is None:
        first = max(first, _TRAINING_IN_SEARCH_TRIALS * (baseline.longest_of_search or 0))
    return max(first * float(_GROWTH**baseline.stalls), baseline.unsaved)


def is_hopeless(silence: float, stalls: int, lease_seconds: float) -> bool:
    """Whether a trial that is stopped after this silence fails, given how often it has stalled before."""
    return stalls > 0 and silence >= _HOPELESS_IN_LEASES * lease_seconds


def _flagged_after(usual: float | None, lease_seconds: float) -> float:
    if usual is None:
        return _WITHOUT_PEERS_IN_LEASES * lease_seconds
    return max(_FACTOR * usual, shortest_stall(lease_seconds))
