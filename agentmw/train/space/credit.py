"""The advantage of each action in a group of runs (SPACE, section 3.4).

    A(i, j) = standardised reward of the run + weight * standardised return at the action's anchor

The return of chunk i of M is discount ** (M - i) * reward. It counts rounds and not actions, so of two runs
that win from the same observation, the one with longer chunks is ahead.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from statistics import fmean
from typing import NamedTuple

from agentmw.train.advantages import standardise


class Move(NamedTuple):
    anchor: Hashable
    """The observation just before the action, also in the middle of a chunk."""
    invalid: bool = False


def advantages(
    rewards: Sequence[float],
    runs: Sequence[Sequence[Sequence[Move]]],
    *,
    discount: float,
    weight: float,
    penalty: float = 0.0,
) -> list[list[list[float]]]:
    """Shaped like `runs`: by run, chunk and action. An invalid action costs its run and itself `penalty`."""
    invalid = [sum(move.invalid for chunk in run for move in chunk) for run in runs]
    of_runs = standardise([reward - penalty * count for reward, count in zip(rewards, invalid, strict=True)])
    result = [[[of_runs[n]] * len(chunk) for chunk in run] for n, run in enumerate(runs)]
    # A discount would shrink a negative reward, and so favour losing slowly.
    floor = min([0.0, *rewards])
    returns: dict[Hashable, dict[tuple[int, int, int], float]] = defaultdict(dict)
    for n, run in enumerate(runs):
        for i, chunk in enumerate(run):
            for j, move in enumerate(chunk):
                value = discount ** (len(run) - 1 - i) * (rewards[n] - floor) - penalty * move.invalid
                returns[move.anchor][n, i, j] = value
    for group in returns.values():
        for (n, i, j), advantage in zip(group, standardise(list(group.values())), strict=True):
            result[n][i][j] += weight * advantage
    return result


def by_token(calls: Sequence[int | None], of_actions: Sequence[float]) -> list[float]:
    """`calls` numbers each token's call. Reasoning, and calls that never ran, get the chunk's mean."""
    mean = fmean(of_actions)
    return [mean if call is None or call >= len(of_actions) else of_actions[call] for call in calls]
