"""How much each logged run is worth imitating (SPACE, arXiv 2609.02042, section 3.4)."""

import statistics
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Literal

Baseline = Literal["task", "all runs", "zero"]

MAX_WEIGHT = 2.0
EPSILON = 1e-6


def standardise(rewards: Sequence[float]) -> list[float]:
    """(r - mean) / (sample deviation + epsilon). Equal rewards give 0."""
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean, deviation = statistics.fmean(rewards), statistics.stdev(rewards)
    return [(reward - mean) / (deviation + EPSILON) for reward in rewards]


def imitation_weight(advantage: float) -> float:
    return min(max(advantage, 0.0), MAX_WEIGHT)


def logged_advantages(rewards: Sequence[float], tasks: Sequence[Hashable]) -> list[tuple[float, Baseline]]:
    """Each run's advantage, and what it was measured against.

    The paper compares runs of one task. Logs often hold one run a task, or only successes, where that
    gives 0. A run is then compared with all runs, which confuses an easy task with good behaviour; and if
    every reward is the same, a positive one counts as success.
    """
    if len(set(rewards)) < 2:
        return [(float(reward > 0), "zero") for reward in rewards]
    advantages: list[tuple[float, Baseline]] = [(value, "all runs") for value in standardise(rewards)]
    groups: dict[Hashable, list[int]] = defaultdict(list)
    for i, task in enumerate(tasks):
        groups[task].append(i)
    for members in groups.values():
        if any(within := standardise([rewards[i] for i in members])):
            for i, value in zip(members, within, strict=True):
                advantages[i] = (value, "task")
    return advantages
