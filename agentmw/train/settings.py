"""What a training run can be told."""

from dataclasses import dataclass

from agentmw.errors import AgentmwError, require_positive


@dataclass(frozen=True, kw_only=True)
class Settings:
    epochs: int = 1
    batch_size: int = 4
    """Runs in one step."""
    learning_rate: float = 1e-3
    rank: int = 16
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(
            epochs=self.epochs, batch_size=self.batch_size, learning_rate=self.learning_rate, rank=self.rank
        )
        if self.learning_rate > 1:
            raise AgentmwError(f"learning_rate must be at most 1, but is {self.learning_rate:g}. Try 1e-4.")
        if not 0 <= self.seed < 2**63:
            raise AgentmwError(f"seed must be from 0 to 2**63 - 1, but is {self.seed}.")
