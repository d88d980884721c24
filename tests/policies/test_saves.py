"""When a trial counts as having a checkpoint, and when it may be signalled."""

import pytest

from nasq.policies.saves import SaveTimes

LENGTHS = pytest.mark.parametrize("step", [0.5, 3600])


def after(steps, step, saves=(), resumed=None):
    """A trial that has reported `steps` steps. `saves` are the times of its saves, in steps."""
    times = SaveTimes(0, resumed)
    for moment, is_save in sorted([*((n + 1, False) for n in range(steps)), *((n, True) for n in saves)]):
        if is_save:
            times.note_change(moment * step, has_files=True)
        else:
            times.note_step((resumed or 0) + moment, moment * step)
    return times


@LENGTHS
@pytest.mark.parametrize("saved", [0.99, 1.01])
def test_a_trial_that_has_saved_its_step_may_be_signalled_early_in_the_next(step, saved):
    times = after(1, step, [saved])
    quiet = max(saved, 1) * step
    assert times.has_checkpoint
    assert not times.awaits_save(quiet)
    assert times.may_be_saving(quiet + 0.05)
    assert not times.may_be_saving(quiet + min(step / 4, 6))
    assert not times.is_step_nearly_done(1.5 * step)


@LENGTHS
def test_a_save_is_awaited_for_a_while_after_the_first_step_and_after_one_that_had_a_save(step):
    for steps, times in [(1, after(1, step)), (2, after(2, step, [1.01]))]:
        assert not times.has_checkpoint
        assert times.awaits_save(steps * step + 0.1)
        assert not times.awaits_save(steps * step + min(step / 2, 61))
    assert not after(2, step).awaits_save(2 * step)


@LENGTHS
def test_only_a_recent_checkpoint_counts(step):
    assert [after(steps, step, [10]).has_checkpoint for steps in (10, 12, 16, 19)] == [1, 1, 0, 0]
    assert not after(1, step, [0.1]).has_checkpoint  # as for a copy of its settings
    assert after(1, step, resumed=10).has_checkpoint
    assert not after(6, step, resumed=10).has_checkpoint


def test_a_checkpoint_that_is_deleted_does_not_count():
    times = after(1, 1, [1])
    times.note_change(1.1, has_files=False)
    assert not times.has_checkpoint


def test_a_late_decision_waits_for_a_step_that_is_nearly_done_unless_that_is_overdue():
    times = after(2, 3600, [1, 2])
    assert [times.is_step_nearly_done(3600 * moment) for moment in (2.1, 2.9, 3.6)] == [False, True, False]


def test_a_trial_that_waited_for_an_answer_gets_its_time_to_save_afterwards():
    times = after(1, 0.5)
    times.note_answer(2)
    assert times.awaits_save(2.1)
