"""A confidence threshold with a finite-sample bound on the share of tasks that meet a wrong turn.

Give each task the confidence of the policy's surest wrong turn in it. A threshold at the (k+1)-th highest of
n such values lets more than a share `error` of new tasks through with probability at most
P(Binomial(n, error) <= k), whatever their distribution (Wilks' tolerance limit). Turns of one task are far
from independent, which is why the unit is the task.
"""

import math
from collections.abc import Sequence

RISK = 0.05
"""The chance that the bound does not hold."""
LEAST = 0.5
"""The policy never acts on a reply that it finds less likely than not."""


def allowed_errors(tasks: int, error: float) -> int:
    """The greatest k, or -1 if even no error among so few tasks would prove nothing."""
    total = 0.0
    for k in range(tasks):
        ways = math.lgamma(tasks + 1) - math.lgamma(k + 1) - math.lgamma(tasks - k + 1)
        total += math.exp(ways + k * math.log(error) + (tasks - k) * math.log1p(-error))
        if total > RISK:
            return k - 1
    return tasks - 1


def tasks_needed(error: float) -> int:
    return math.ceil(math.log(RISK) / math.log1p(-error))


def choose_threshold(surest_errors: Sequence[float], error: float) -> float | None:
    """The policy acts strictly above it. A task without a wrong turn has the value 0."""
    k = allowed_errors(len(surest_errors), error)
    return None if k < 0 else max(LEAST, sorted(surest_errors, reverse=True)[k])
