"""What a rollout leaves behind, as plain data, and what a source of rollouts offers a trainer."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

from agentmw.chunks.skills import Library
from agentmw.envs.protocol import Acted, Environment
from agentmw.errors import AgentmwError
from agentmw.messages import Message, ToolSchema
from agentmw.train.rollouts.faults import Faults

Ending = Literal["done", "answer", "rounds", "context", "failure"]
"""The environment ended it, the model stopped calling tools, it ran out of rounds or context, or failed."""

SUCCESS = "success"
"""The name of the reward that says whether a rollout was won."""

Wrap: TypeAlias = Callable[[int, Environment], Environment]


@dataclass(slots=True, eq=False)
class SampledTurn:
    """One model call. Every token of `reply` was sampled, and has one log-probability."""

    messages: list[Message]
    tools: Sequence[ToolSchema]
    prompt: list[int]
    reply: list[int]
    logprobs: list[float]
    """Of the distribution that was sampled from, so at the sampling temperature."""
    message: Message
    """The reply as it enters the conversation."""
    acted: list[Acted] = field(default_factory=list)
    """Call j of the reply is `acted[j]`. The calls past its end did not run."""
    forced: int = 0
    """How many tokens at the end of `prompt` began the reply for the model, to make it call a tool."""
    carried: list[list[Acted]] = field(default_factory=list)
    """The chunks that a wrapper's `carry_on` ran after the reply. The first continues the reply's own."""
    cut_short: bool = False
    """Whether the reply ended only because it reached `max_tokens`."""
    unread: int = 0
    """How many tokens at the end of `reply` spell a stop word, and so are not in `message`."""


@dataclass(slots=True, eq=False, weakref_slot=True)
class Rollout:
    """A whole episode. A branch's turns start with those of its parent that come before the cut."""

    seed: int
    turns: list[SampledTurn]
    """Empty only if the first prompt already filled the context, or it was `dropped`."""
    reward: float
    won: bool
    parent: "Rollout | None" = field(default=None, repr=False)
    cut: "Cut | None" = field(default=None, repr=False)
    ending: Ending = "done"
    score: float | None = None
    """The environment's last score, where it keeps one."""
    note: Any = None
    """What the caller's `note` function made of the environment at the end."""
    rewards: dict[str, float] = field(default_factory=dict)
    """By name, where a graph's reward has names."""
    task: dict[str, Any] | None = None
    """Its row, where the tasks are a data set."""
    failure: str | None = None
    """Why its graph or reward failed in the end, if so."""
    dropped: bool = False
    """It failed and has no reward, so nothing may be learned from it."""
    success_unknown: bool = False
    """Its graph's rewards go above 1 and name no success, so `won` must not be reported."""


class Swap(NamedTuple):
    token: int
    logprob: float


@dataclass(frozen=True, slots=True)
class Cut:
    """Keep the reply's tokens before `token`, and redraw from there, or go on from a `swap` in its place."""

    rollout: Rollout = field(repr=False)
    turn: int
    token: int
    swap: Swap | None = None

    def __post_init__(self) -> None:
        turns = self.rollout.turns
        if not (0 <= self.turn < len(turns) and 0 <= self.token < len(turns[self.turn].reply)):
            raise AgentmwError(
                f"There is no token {self.token} in turn {self.turn} of a rollout whose replies have "
                f"{[len(turn.reply) for turn in turns]} tokens. Cut at a token that the model generated."
            )


def attach(branch: Rollout, cut: Cut) -> Rollout:
    """Complete a branch that holds only its own turns, as it does while it travels between processes."""
    branch.turns[:0] = cut.rollout.turns[: cut.turn]
    branch.parent, branch.cut = cut.rollout, cut
    return branch


def checked_reward(value: Any, name: str = "A reward") -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except TypeError:
        pass
    raise AgentmwError(f"{name} must be a finite number, but is {value!r:.80}.")


class Rollouts(Protocol):
    """Entry i draws its tokens from (key, i) alone, so give each call its own key."""

    faults: Faults

    def sample(
        self,
        seeds: Sequence[int],
        *,
        key: int,
        temperature: float = 1.0,
        wrap: Wrap | None = None,
        note: Callable[[Any], Any] | None = None,
        skills: Callable[[int], Library] | None = None,
    ) -> list[Rollout]:
        """One for each entry. Repeat a seed for a group. `wrap(i, env)` wraps entry i's environment.

        Under torchrun only one process plays an entry, so whatever a wrapper learns must come back through
        `note(env)`, which is called on the wrapped environment at the end. A graph has none: `skills(i)`
        makes the library that its `build` is given, and `note` is called on that.
        """

    def branch(self, cuts: Sequence[Cut], *, key: int, temperature: float = 1.0) -> list[Rollout | None]:
        """One for each cut, or None where the replay differed from the record, or a failure dropped it."""
