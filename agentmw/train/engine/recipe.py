"""What the training loop is given to learn."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner


class Work(NamedTuple):
    """The examples of each call that a recipe will make."""

    updates: Sequence[Sequence[Example]]
    readings: Sequence[Sequence[Example]]
    """Of `Learner.measure`."""


class Recipe:
    steps: int
    updates: int
    """The calls of `Learner.update` in all steps, over which the schedule runs."""
    data: Any = None
    """Plain JSON that is recorded, and must be the same on resume."""

    def step(self, index: int, learner: Learner) -> Mapping[str, float]:
        """Returns metrics. For a resume to be exact, all randomness must derive from the seed and `index`."""
        raise NotImplementedError

    def work(self) -> Work:
        """For a dry run. Only a recipe that learns from logs knows it beforehand."""
        raise NotImplementedError

    def state(self) -> Any:
        """Plain JSON, kept in each checkpoint."""

    def restore(self, state: Any) -> None:
        """Take up what `state` gave."""


class Stages(Recipe):
    """One recipe after another, under one schedule."""

    def __init__(self, first: Recipe, second: Recipe) -> None:
        self._first, self._second = first, second
        self.steps, self.updates = first.steps + second.steps, first.updates + second.updates
        self.data = {"first": first.data, "second": second.data}

    def step(self, index: int, learner: Learner) -> Mapping[str, float]:
        if index < self._first.steps:
            return self._first.step(index, learner)
        return self._second.step(index - self._first.steps, learner)

    def state(self) -> Any:
        return [self._first.state(), self._second.state()]

    def restore(self, state: Any) -> None:
        self._first.restore(state[0])
        self._second.restore(state[1])
