"""What a training run can be told."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar, get_args, get_origin

from agentmw.errors import AgentmwError, require_positive

T = TypeVar("T")
Schedule = Literal["linear", "constant"]
Precision = Literal["auto", "bf16", "fp32"]

FREE_ON_RESUME = ("pass_tokens", "gradient_checkpointing", "fsdp", "checkpoint_every", "report_to")
"""These change what is learned only by rounding."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The optimiser, the adapter and the checkpoints.

    Args:
        epochs: Passes over the logged runs.
        batch_size: Logged runs in one update. Only runs in one update share tokens.
        learning_rate: AdamW's peak rate. Lower it for a larger model. With `env`, the default is 1e-4.
        rank: LoRA's rank. Alpha is twice the rank.
        target_modules: The linear layers that get LoRA, by a part of their path, such as "q_proj" or "mlp".
            By default all of the language model's, less its head and any routed experts.
        qlora: Hold the base model in 4 bits (NF4) while training, which needs the `qlora` extra. The
            adapter is served over the unquantised model.
        seed: Fixes the adapter's first weights, the order of the data and any sampling.
        schedule: The rate warms up for a tenth of the updates and then falls, or stays constant.
        thinking: Whether a reasoning model thinks before it replies. It is saved with the adapter.
        full_weights: Train every weight, and no adapter.
        precision: By default bf16 on GPUs that have it, and on CPUs that do if the weights are saved in it.
        pass_tokens: Tokens in one forward and backward pass. Fewer need less memory.
        gradient_checkpointing: Compute each layer twice, to save memory. A CPU always does so for a turn
            that is longer than `pass_tokens`.
        fsdp: Under torchrun, divide the weights among the processes.
        checkpoint_every: Steps between checkpoints. A failure or SIGTERM saves one too. The same job
            resumes from the last.
        report_to: Trackers that get the settings and the metrics, by their names in accelerate, such as
            "wandb" or "mlflow". Each is set up by its own environment variables.
    """

    epochs: int = 1
    batch_size: int = 4
    learning_rate: float = 1e-3
    rank: int = 16
    target_modules: Sequence[str] = ()
    qlora: bool = False
    seed: int = 0
    schedule: Schedule = "linear"
    thinking: bool | None = None
    full_weights: bool = False
    precision: Precision = "auto"
    pass_tokens: int = 2048
    gradient_checkpointing: bool = False
    fsdp: bool = False
    checkpoint_every: int = 20
    report_to: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name in ("target_modules", "report_to"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, str) else tuple(given))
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
        if self.full_weights and (self.qlora or self.target_modules):
            raise AgentmwError("`qlora` and `target_modules` are about an adapter. Leave out `full_weights`.")
        if self.qlora and self.fsdp:
            raise AgentmwError("4-bit weights cannot be divided among processes. Choose `qlora` or `fsdp`.")
        require_choices(self)

    def batches(self, runs: Sequence[T]) -> list[list[T]]:
        """The runs of each step. Each epoch has its own order, which follows from the seed."""
        rng, size = random.Random(self.seed), self.batch_size
        epochs = [rng.sample(runs, len(runs)) for _ in range(self.epochs)]
        return [epoch[at : at + size] for epoch in epochs for at in range(0, len(runs), size)]

    def rate(self, update: int, updates: int) -> float:
        """The linear schedule rises over the first tenth of the updates, and then falls."""
        if self.schedule == "constant":
            return self.learning_rate
        warmup = max(1, updates // 10)
        falling = max(1, updates - update) / max(1, updates - warmup + 1)
        return self.learning_rate * min((update + 1) / warmup, falling)


def require_choices(settings: Any) -> None:
    """Each field of the dataclass whose type is a `Literal` must have one of its values."""
    for field in fields(settings):
        choices, value = get_args(field.type), getattr(settings, field.name)
        if get_origin(field.type) is Literal and value not in choices:
            raise AgentmwError(f"{field.name} must be one of {', '.join(choices)}, but is {value!r}.")
