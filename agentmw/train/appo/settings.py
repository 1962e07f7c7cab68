"""What APPO can be told about its rollouts."""

from dataclasses import dataclass
from typing import Literal

from agentmw.errors import AgentmwError
from agentmw.train.rollouts.settings import RolloutSettings

Variant = Literal["appo", "forks", "entropy", "grpo"]


@dataclass(frozen=True, kw_only=True)
class AppoSettings(RolloutSettings):
    """How APPO learns from an environment.

    Args:
        variant: "forks", which is recommended, swaps the tokens with the most influence. "appo" draws again
            by the paper's Branching Score, "entropy" by entropy alone, and "grpo" does not branch.
        rollouts: Rollouts of one task in a step, branches included. "forks" has one, and its branches.
        branches: Branches from each initial rollout. "forks" makes fewer where few tokens matter.
        future_weight: How much a token's future value scales its advantage.
        max_actions: The most calls of one reply that run.
    """

    variant: Variant = "appo"
    rollouts: int = 16
    branches: int = 3
    future_weight: float = 0.5
    max_actions: int = 6
    max_kl: float = 0.001

    _MAY_BE_ZERO = ("future_weight",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.variant in ("forks", "grpo"):
            return
        if self.rollouts % (self.branches + 1):
            raise AgentmwError(
                f"A rollout and its branches take {self.branches + 1} of a task's {self.rollouts} rollouts. "
                f"Make rollouts a multiple of {self.branches + 1}, or change branches."
            )
        if self.initial == self.branches == 1:
            raise AgentmwError(
                "One rollout and one branch are each a group of one. Allow 4 rollouts or more."
            )

    @property
    def initial(self) -> int:
        """The paper's N, where its M = N * (B + 1) is `rollouts`."""
        if self.variant == "forks":
            return 1
        return self.rollouts if self.variant == "grpo" else self.rollouts // (self.branches + 1)
