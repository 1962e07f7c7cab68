"""What a training run can be told."""

from dataclasses import dataclass
from typing import Literal, get_args

from agentmw.errors import AgentmwError, require_positive

Schedule = Literal["linear", "constant"]
Precision = Literal["auto", "bf16", "fp32"]

FREE_ON_RESUME = ("pass_tokens", "gradient_checkpointing", "fsdp", "checkpoint_every")
"""These trade memory against time. They change what is learned only by rounding."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    epochs: int = 1
    batch_size: int = 4
    """Runs in one step."""
    learning_rate: float = 1e-3
    rank: int = 16
    seed: int = 0
    schedule: Schedule = "linear"
    full_weights: bool = False
    precision: Precision = "auto"
    pass_tokens: int = 2048
    """The size of one forward and backward pass. A larger batch takes several."""
    gradient_checkpointing: bool = False
    fsdp: bool = False
    checkpoint_every: int = 20

    def __post_init__(self) -> None:
        require_positive(
            epochs=self.epochs,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            rank=self.rank,
            pass_tokens=self.pass_tokens,
            checkpoint_every=self.checkpoint_every,
        )
        if self.learning_rate > 1:
            raise AgentmwError(f"learning_rate must be at most 1, but is {self.learning_rate:g}. Try 1e-4.")
        if not 0 <= self.seed < 2**63:
            raise AgentmwError(f"seed must be from 0 to 2**63 - 1, but is {self.seed}.")
        for name, choices in (("schedule", get_args(Schedule)), ("precision", get_args(Precision))):
            if (value := getattr(self, name)) not in choices:
                raise AgentmwError(f"{name} must be one of {', '.join(choices)}, but is {value!r}.")

    def rate(self, update: int, updates: int) -> float:
        """The linear schedule rises over the first tenth of the updates, and then falls."""
        if self.schedule == "constant":
            return self.learning_rate
        warmup = max(1, updates // 10)
        falling = max(1, updates - update) / max(1, updates - warmup + 1)
        return self.learning_rate * min((update + 1) / warmup, falling)
