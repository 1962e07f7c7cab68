import pytest

from agentmw.train.space.credit import Move, advantages, by_token


def runs(*texts):
    return [[[Move(a.lower(), a.isupper()) for a in chunk] for chunk in text.split()] for text in texts]


def test_the_two_levels():
    found = advantages([10, 10, 0], runs("ab c", "a b c", "a d"), discount=0.95, weight=1)
    assert [run[0][0] for run in found] == pytest.approx([1.1985, 1.1098, -2.3083], abs=1e-3)
    others = [[value for chunk in run for value in chunk][1:] for run in found]
    assert others == [pytest.approx(row, abs=1e-3) for row in ([0.5774] * 2, [0.5774] * 2, [-1.1547])]


def test_among_winners_the_longer_chunk_is_ahead():
    chunked, single = advantages([1, 1], runs("abc", "a b c"), discount=0.95, weight=1)
    assert chunked[0][0] > 0 > single[0][0]


def test_without_the_chunk_level_it_is_grpo():
    found = advantages([1, 1, 0], runs("ab", "a b", "a"), discount=0.95, weight=0)
    assert found[0][0] == found[1][0] + found[1][1] == pytest.approx([0.5774] * 2, abs=1e-3)


def test_an_invalid_action_is_behind_a_valid_one():
    valid, invalid = advantages([0, 0], runs("a", "A"), discount=0.95, weight=1, penalty=0.01)
    assert valid[0][0] > 0 > invalid[0][0]


def test_reasoning_and_calls_that_never_ran_get_the_mean():
    assert by_token([None, 0, 0, 1, 2], [1.0, 3.0]) == [2, 1, 1, 3, 2]


def test_losing_slowly_is_no_better():
    quick, slow = advantages([-1, -1], runs("a", "a b c"), discount=0.95, weight=1)
    assert quick[0] == slow[0] == [0]
