"""Which architectures a round trains, and which trials keep their files."""

from hypothesis import given
from hypothesis import strategies as st

from nasq.policies.promotion import Completion, superseded, top_of
from nasq.policies.retention import OpenRound, evicted, is_outranked
from tests.support.rules import expected_rounds

scores = st.lists(st.none() | st.integers(-3, 3).map(float), min_size=1, max_size=20)


def completions(scores):
    """Trial ids fall as completions rise, so that a tie broken by id would show."""
    return [
        Completion(100 - number, number, () if score is None else (score,))
        for number, score in enumerate(scores, 1)
    ]


@given(scores, st.integers(1, 5), st.integers(1, 4))
def test_each_round_ranks_only_the_completions_up_to_its_own(scores, every, size):
    done = completions(scores)
    for after, top, _ in expected_rounds(
        [(each.trial, score) for each, score in zip(done, scores, strict=True)], every, size, True
    ):
        assert top_of(reversed(done), size, after) == top


def test_only_a_trial_whose_parent_has_left_the_top_is_superseded():
    assert superseded({7: 1, 8: 2}, top=[3, 2], size=2) == {7: "superseded: search trial 1 left the top 2"}


@given(scores, st.integers(1, 4))
def test_evicting_after_each_completion_keeps_exactly_the_best(scores, keep):
    kept = []
    for latest in completions(scores):
        gone = evicted([*kept, latest], keep)
        assert is_outranked(latest.scores, kept, keep) == (latest.trial in gone)
        kept = [each for each in [*kept, latest] if each.trial not in gone]
    assert {each.trial for each in kept} == set(top_of(completions(scores), keep))


def test_a_trial_keeps_its_files_while_an_undecided_round_may_promote_it():
    done = completions([3.0, 2.0, 1.0])
    assert evicted(done, keep=1) == [98, 99]
    assert evicted(done, keep=1, undecided=[OpenRound(number=1, after=2, size=1)]) == [99]
