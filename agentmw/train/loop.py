"""The training loop. It needs only torch, transformers and peft."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import PreTrainedModel

from agentmw.errors import AgentmwError
from agentmw.models.attention import TreeModel
from agentmw.train.batches import Example, pack
from agentmw.train.losses import imitation_loss, reply_logprobs
from agentmw.train.settings import Settings

MAX_NODES = 2048
"""The most tokens in one pass, unless one example is longer. A larger batch accumulates gradients."""


@dataclass(frozen=True)
class Fitted:
    adapter: PeftModel
    losses: list[float]
    """For each step, the weighted mean of -log p over its reply tokens."""


def fit(
    model: PreTrainedModel,
    runs: Sequence[Sequence[Example]],
    settings: Settings,
    progress: Callable[[int, int], None] | None = None,
) -> Fitted:
    """Train a new LoRA adapter inside `model`. Each run is a list of its turns."""
    torch.manual_seed(settings.seed)
    network = TreeModel.adopt(model) or model
    lora = LoraConfig(
        task_type="CAUSAL_LM", r=settings.rank, lora_alpha=2 * settings.rank, target_modules="all-linear"
    )
    adapter = get_peft_model(model, lora)
    assert isinstance(adapter, PeftModel)
    parameters = [parameter for parameter in adapter.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, lr=settings.learning_rate, weight_decay=0.0)
    batches = _batches(runs, settings)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _rate(step, len(batches)))
    losses: list[float] = []
    for batch in batches:
        loss = _accumulate(network, batch)
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        if not (math.isfinite(loss) and norm.isfinite()):
            raise AgentmwError(
                f"The loss stopped being finite at step {len(losses) + 1}. "
                f"Try a learning rate below {settings.learning_rate:g}."
            )
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        losses.append(loss)
        if progress:
            progress(len(losses), len(batches))
    return Fitted(adapter, losses)


def _batches(runs: Sequence[Sequence[Example]], settings: Settings) -> list[list[Sequence[Example]]]:
    rng, size = random.Random(settings.seed), settings.batch_size
    epochs = [rng.sample(runs, len(runs)) for _ in range(settings.epochs)]
    return [epoch[start : start + size] for epoch in epochs for start in range(0, len(runs), size)]


def _rate(step: int, steps: int) -> float:
    """Rise over the first tenth of the steps, then fall linearly."""
    warmup = max(1, steps // 10)
    return min((step + 1) / warmup, (steps - step) / (steps - warmup + 1))


def _accumulate(network: TreeModel | PreTrainedModel, batch: Sequence[Sequence[Example]]) -> float:
    examples = [example for run in batch for example in run]
    total = 0.0
    for group in pack(examples, MAX_NODES if isinstance(network, TreeModel) else 0):
        logprobs_R = reply_logprobs(network, group)
        weights_R = logprobs_R.new_tensor([example.weight for example in group for _ in example.reply])
        loss = imitation_loss(logprobs_R, weights_R, len(batch))
        loss.backward()
        total += loss.item()
    return total * len(batch) / sum(example.weight * len(example.reply) for example in examples)
