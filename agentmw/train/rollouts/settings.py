"""How many rollouts a recipe draws, and their limits."""

import math
from dataclasses import dataclass
from typing import ClassVar

from agentmw.errors import AgentmwError, require_positive
from agentmw.train.settings import require_choices


@dataclass(frozen=True, kw_only=True)
class RolloutSettings:
    """What SPACE and APPO can both be told about their rollouts.

    Args:
        steps: Rounds of sampling and updating.
        tasks: Tasks in one step.
        updates: Mini-batches in one step.
        rollouts: Rollouts of one task in a step.
        clip: How far a token's probability ratio may move from 1.
        max_kl: Against collapse, an update is shortened if it moves its tokens further than this on
            average. 0 is no limit.
        kl_weight: Holds the policy near the one that the rollouts began with.
        temperature: For sampling rollouts.
        max_rounds: The most model calls in a rollout.
        max_tokens: The most tokens in a reply.
        evaluate_every: Steps between plays of the held-out tasks.
        held_out_temperature: For playing the held-out tasks. 0 is greedy.
    """

    steps: int = 50
    tasks: int = 16
    updates: int = 4
    rollouts: int = 8
    clip: float = 0.2
    max_kl: float = 0.0
    kl_weight: float = 0.0
    temperature: float = 1.0
    max_rounds: int = 20
    max_tokens: int = 256
    evaluate_every: int = 10
    held_out_temperature: float = 0.0

    _MAY_BE_ZERO: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        require_choices(self)
        for name, value in vars(self).items():
            if isinstance(value, str | bool):
                continue
            if not 0 <= value < math.inf:
                raise AgentmwError(f"{name} must be a finite number, 0 or more, but is {value!r}.")
            if name not in ("held_out_temperature", "max_kl", "kl_weight", *self._MAY_BE_ZERO):
                require_positive(**{name: value})
        if self.tasks % self.updates:
            raise AgentmwError(
                f"{self.tasks} tasks cannot be split evenly among {self.updates} updates. "
                "Make tasks a multiple of updates."
            )
        if self.rollouts < 2:
            raise AgentmwError("One rollout a task has nothing to be compared with. Allow at least 2.")
