"""What a restart has cost, and whether it has begun again."""

import pytest

from nasq.policies.restarts import Reached, Restart, RestartMeter


def restart(*reached, last=3, has_resumed=False):
    """Steps take 10 s, and the earlier attempts have reported those from 1 to `last`."""
    meter = RestartMeter(1, Reached(last, 10 * last))
    for each in reached:
        meter.note_step(Reached(*each), began_at=None if has_resumed else reached[0][0])
    return meter.restart


@pytest.mark.parametrize(
    ("reached", "expected"),
    [
        ([(4, 42)], (False, None)),
        ([(4, 42), (5, 52), (6, 99)], (False, 2)),
        ([(4, 39), (5, 49)], (False, 0)),
        ([(3, 42), (4, 52), (5, 62)], (False, 12)),  # its checkpoint was a step behind
        ([(1, 42), (2, 52), (3, 62)], (None, None)),
        ([(1, 42), (2, 52), (3, 62), (4, 72), (5, 82)], (True, 32)),
        ([(1, 32), (3, 32.1), (4, 42), (5, 52)], (False, 2)),  # it has printed its history again
    ],
)
def test_a_restart_costs_the_time_until_its_first_new_step_less_that_step(reached, expected):
    assert restart(*reached) == Restart(*expected)


def test_repeating_the_only_step_proves_nothing():
    assert restart((1, 22), (2, 32), (3, 42), last=1) == Restart(None, 12)


def test_a_helper_that_has_resumed_has_not_begun_again():
    assert restart((1, 32), (2, 42), (3, 52), (4, 62), has_resumed=True).began_again is False
