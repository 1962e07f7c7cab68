"""What SPACE can be told about its rollouts."""

import math
from dataclasses import dataclass
from typing import Literal

from agentmw.errors import AgentmwError
from agentmw.train.rollouts.settings import RolloutSettings

Variant = Literal["space", "multi-action", "single-action"]


@dataclass(frozen=True, kw_only=True)
class SpaceSettings(RolloutSettings):
    """How SPACE learns from an environment.

    Args:
        variant: SPACE, or GRPO (no skills, no chunk-level advantage) with several actions a round or one.
        primitive_share: The share of a task's rollouts that have no skills: the paper's rho.
        imitation_weight: Of the loss on rollouts with skills.
        chunk_weight: Of the chunk-level advantage.
        discount: For each round, however many actions it holds.
        invalid_penalty: Taken from the reward for each action that fails.
        induce_every: Steps between inductions of skills.
        skills_as_tools: Offer skills as tools, to a model that can call them unprompted.
        replays: Further updates in a step, which imitate past wins regrouped into chunks, `batch_size` at a
            time. They begin after a third of the steps. 0 gives the paper's method.
    """

    variant: Variant = "space"
    primitive_share: float = 0.5
    imitation_weight: float = 0.1
    chunk_weight: float = 1.0
    discount: float = 0.95
    invalid_penalty: float = 0.01  # The paper's 0.1, for rewards that end at 1 and not at 10.
    kl_weight: float = 0.01
    induce_every: int = 5
    skills_as_tools: bool = False
    replays: int = 16

    _MAY_BE_ZERO = ("imitation_weight", "chunk_weight", "invalid_penalty", "replays")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("primitive_share", "discount"):
            if getattr(self, name) > 1:
                raise AgentmwError(f"{name} must be at most 1, but is {getattr(self, name):g}.")

    @property
    def keeps_wins(self) -> bool:
        return self.variant == "space" and self.replays > 0

    def replays_in(self, step: int) -> int:
        """In the first third of the steps, wins are only collected."""
        return self.replays if self.keeps_wins and step >= self.steps // 3 else 0

    @property
    def skilled(self) -> int:
        """How many of a task's rollouts have skills."""
        share = 1 - self.primitive_share if self.variant == "space" else 0
        return min(math.floor(share * self.rollouts + 1e-9), self.rollouts - 1)
