import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from agentmw.gate.threshold import allowed_errors, choose_threshold, tasks_needed


@given(st.integers(1, 3000), st.floats(0.001, 0.9))
def test_the_allowed_errors_are_the_most_that_the_binomial_tail_permits(tasks, error):
    k = allowed_errors(tasks, error)
    assert binom.cdf(k, tasks, error) <= 0.05 + 1e-9
    assert binom.cdf(k + 1, tasks, error) > 0.05 - 1e-9


@pytest.mark.parametrize(("error", "tasks"), [(0.05, 59), (0.01, 299), (0.1, 29)])
def test_too_few_tasks_give_no_threshold(error, tasks):
    assert tasks_needed(error) == tasks
    assert choose_threshold([0.0] * (tasks - 1), error) is None
    assert choose_threshold([0.0] * tasks, error) == 0.5


def test_the_bound_fails_in_no_more_than_a_twentieth_of_calibrations():
    rng = random.Random(0)
    # With surest errors uniform on [0.5, 1], a threshold t lets a share 2 * (1 - t) of tasks through.
    rates = [2 * (1 - choose_threshold([rng.uniform(0.5, 1) for _ in range(200)], 0.1)) for _ in range(1000)]
    assert 0.01 < sum(rate > 0.1 for rate in rates) / len(rates) <= 0.05
