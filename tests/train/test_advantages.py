import pytest

from agentmw.train.advantages import imitation_weight, logged_advantages, standardise


def test_group_advantages_use_the_sample_deviation():
    assert standardise([10, 10, 0, 0, 0, 0, 0, 0]) == pytest.approx([1.6202] * 2 + [-0.5401] * 6, abs=1e-3)
    assert standardise([0.1, 0.1, 0.1]) == [0, 0, 0]


def test_weights_are_clipped_advantages():
    assert [imitation_weight(a) for a in (3, 0.5, -1)] == [2, 0.5, 0]


def test_a_run_is_compared_with_its_task_where_that_says_anything():
    values, baselines = zip(*logged_advantages([1, 0, 1, 1, 0], "aabbc"), strict=True)
    assert baselines == ("task", "task", "all runs", "all runs", "all runs")
    assert values == pytest.approx([0.7071, -0.7071, 0.7303, 0.7303, -1.0954], abs=1e-3)


def test_equal_rewards_count_as_success_if_positive():
    assert logged_advantages([5, 5], "ab") == [(1, "zero")] * 2
    assert logged_advantages([0, 0], "ab") == [(0, "zero")] * 2
