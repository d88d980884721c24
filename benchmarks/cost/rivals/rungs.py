"""The rungs that every library is given."""

FACTOR = 3


def first_rung(steps: int) -> int:
    return max(round(steps / FACTOR**3), 1)
