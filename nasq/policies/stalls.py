"""Decide when a trial that prints and reports nothing has stalled. Times are in seconds."""

_FACTOR = 5
_SHORTEST_IN_LEASES = 10
_WITHOUT_PEERS_IN_LEASES = 120


def shortest_stall(lease_seconds: float) -> float:
    """Return the silence below which no trial is flagged as stalled."""
    return _SHORTEST_IN_LEASES * lease_seconds


def has_stalled(silence: float, longest_of_peers: float | None, lease_seconds: float) -> bool:
    """Whether a trial has been silent for far longer than the other trials of its stage needed.

    `longest_of_peers` is the longest silence of those that succeeded, or None if none has.
    """
    if longest_of_peers is None:
        return silence > _WITHOUT_PEERS_IN_LEASES * lease_seconds
    return silence > max(_FACTOR * longest_of_peers, shortest_stall(lease_seconds))
