"""The winning runs that SPACE replays, regrouped into chunks. They are kept in checkpoints.

A policy that has only taken single actions plays worse while it learns to write several. If it imitated only
its latest wins, it would by then have none.
"""

import random
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from agentmw.train.engine.batches import Example
from agentmw.train.rollouts.record import Rollout
from agentmw.train.space.objective import Credited

CAPACITY = 512
"""The most tasks that have a run. The one that was won longest ago makes room."""


class _Turn(NamedTuple):
    """A prompt mostly repeats the turn before, so only the rest of it is kept."""

    repeated: int
    rest: list[int]
    reply: list[int]
    weights: list[float]


class Wins:
    """Each task's latest win, so that a task which is seldom won counts as much as an easy one."""

    def __init__(self, state: Iterable[Any] = ()) -> None:
        self._runs = {task: [_Turn(*turn) for turn in run] for task, run in state}

    def __len__(self) -> int:
        return len(self._runs)

    def add(self, task: int, run: Credited) -> None:
        self._runs.pop(task, None)
        self._runs[task] = _packed(run)
        if len(self._runs) > CAPACITY:
            del self._runs[next(iter(self._runs))]

    def sample(self, count: int, rng: random.Random) -> list[Credited]:
        return [_unpacked(run) for run in rng.sample(list(self._runs.values()), min(count, len(self)))]

    def state(self) -> list[Any]:
        return [[task, run] for task, run in self._runs.items()]


def winners(group: Sequence[Rollout]) -> list[Rollout]:
    """Of one task's rollouts. On a scale that names no success, a win must beat another rollout."""
    worst = min((rollout.reward for rollout in group), default=0)
    won = [rollout for rollout in group if rollout.won and rollout.turns]
    return [rollout for rollout in won if rollout.reward > worst or not rollout.success_unknown]


def _packed(run: Credited) -> list[_Turn]:
    turns, before = [], list[int]()
    for example, weights in run:
        repeated = len(before) if example.prompt[: len(before)] == before else 0
        turns.append(_Turn(repeated, example.prompt[repeated:], example.reply, weights))
        before = example.prompt
    return turns


def _unpacked(turns: list[_Turn]) -> Credited:
    run, prompt = [], list[int]()
    for turn in turns:
        prompt = prompt[: turn.repeated] + turn.rest
        run.append((Example(prompt, turn.reply), turn.weights))
    return run
