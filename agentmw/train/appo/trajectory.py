"""The generated tokens of a run as one sequence, though each turn has its own prompt."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from typing import Any

from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner, Measured
from agentmw.train.rollouts.record import SampledTurn


class Trajectory:
    """Lists about it have one entry for each generated token, so a tool result cannot shift them."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self.examples = list(examples)
        self.tokens = [token for example in self.examples for token in example.reply]
        self._starts = [0, *accumulate(len(example.reply) for example in self.examples)]
        self.places: list[int] = []
        """Where each token stands, counting what the model only read between its turns."""
        place, seen = 0, 0
        for example in self.examples:
            place += max(0, len(example.prompt) - seen)  # A prompt that was trimmed has not grown.
            self.places += range(place, place + len(example.reply))
            place, seen = place + len(example.reply), len(example)

    @classmethod
    def of(cls, turns: Iterable[SampledTurn]) -> "Trajectory":
        return cls(Example(turn.prompt, turn.reply) for turn in turns)

    def __len__(self) -> int:
        return len(self.tokens)

    def locate(self, index: int) -> tuple[int, int]:
        turn = bisect_right(self._starts, index) - 1
        return turn, index - self._starts[turn]

    def index(self, turn: int, token: int) -> int:
        return self._starts[turn] + token

    def by_turn(self, values: Sequence[float]) -> list[Sequence[float]]:
        return [values[start:end] for start, end in pairwise(self._starts)]


@dataclass(frozen=True)
class Credited:
    """A logged run, ready to be learned from."""

    trajectory: Trajectory
    advantages: list[float]
    behaviour: list[float] | None
    """The log-probabilities that it was sampled with. Without them, the advantages are weights."""


@dataclass(frozen=True)
class TrajectoryScores:
    """What one policy makes of a trajectory."""

    logprobs: list[float]
    entropies: list[float]
    rivals: list[dict[int, float]]
    """The log-probabilities of the likeliest tokens that could have stood in each one's place."""

    def shifts(self, old: Sequence[float]) -> list[float]:
        """d = log p - log p_old."""
        return [now - before for now, before in zip(self.logprobs, old, strict=True)]


def read(learner: Learner, trajectories: Sequence[Trajectory], **options: Any) -> list[TrajectoryScores]:
    """`options` are those of `Learner.measure`."""
    examples = [example for trajectory in trajectories for example in trajectory.examples]
    remaining = iter(learner.measure(examples, **options))
    own = (list(islice(remaining, len(trajectory.examples))) for trajectory in trajectories)
    return [
        TrajectoryScores(
            [value for turn in turns for value in turn.logprobs.tolist()],
            [value for turn in turns for value in turn.entropies.tolist()],
            [rivals for turn in turns for rivals in _rivals(turn)],
        )
        for turns in own
    ]


def _rivals(turn: Measured) -> list[dict[int, float]]:
    rows = zip(turn.rivals.tolist(), turn.rival_logprobs.tolist(), strict=True)
    return [dict(zip(tokens, logprobs, strict=True)) for tokens, logprobs in rows]
