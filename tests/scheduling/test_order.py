"""The order in which the trials of several jobs get slots."""

from hypothesis import given
from hypothesis import strategies as st

from nasq.model.fleet import PendingTrial
from nasq.scheduling.fair_share import in_turn
from nasq.spec.stages import Priority

turns = st.fixed_dictionaries(
    {
        "priority": st.sampled_from(Priority),
        "has_run": st.booleans(),
        "slots_held": st.integers(0, 2),
        "last_start": st.integers(0, 2),
    }
)


@given(turns, turns)
def test_two_jobs_go_by_priority_then_by_having_run_then_by_their_slots_and_last_starts(one, other):
    first, second = in_turn(
        [
            PendingTrial(job=job, fleet="", trial=1, kind="search", request="{}", **turn)
            for job, turn in (("a", one), ("b", other))
        ]
    )
    keys = [(each.priority, not each.has_run, each.slots_held, each.last_start) for each in (first, second)]
    assert keys[0] <= keys[1]
