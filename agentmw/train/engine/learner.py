"""The weights under training and their optimiser. Under torchrun, every process makes the same calls."""

import math
import os
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers import PreTrainedModel

from agentmw.errors import AgentmwError, require_positive
from agentmw.models.engine.attention import TreeModel
from agentmw.models.weights import context_length
from agentmw.train.engine import trainable
from agentmw.train.engine.batches import Example, Part, plan, planned_tokens
from agentmw.train.engine.losses import kl_k3
from agentmw.train.engine.passes import Measured, Passes
from agentmw.train.engine.processes import Processes, is_sharded, local, placed_like, whole
from agentmw.train.settings import Settings

__all__ = ["Learner", "Measured", "Term"]

Term = tuple[Example, Callable[[Tensor], Tensor]]
"""An example and its loss, as a function of its reply's log-probabilities (float32, on the CPU)."""

MAX_GRADIENT_NORM = 1.0
MOMENTUM = 0.9
_MOMENTS = ("exp_avg", "exp_avg_sq")
_IDLE = Example([0], [0])


@dataclass(frozen=True)
class Mark:
    """A moment to which a learner may be rewound."""

    updated: int
    changes: int
    reference: list[Tensor]
    anchored: bool
    tensors: dict[str, Tensor] | None
    """A copy of an adapter and its optimiser's state. Full weights are too large to copy at every step."""


class Learner:
    """Takes over `model`. Dropout stays off, so that a reply has one log-probability under given weights."""

    def __init__(
        self,
        model: PreTrainedModel,
        settings: Settings,
        updates: int,
        resumed: Path | None = None,
        continued: Path | None = None,
    ) -> None:
        """The adapter starts as `continued`. Or else it is new, on the layers of `resumed` if any."""
        self.settings, self.updates, self.updated = settings, updates, 0
        self._changes = 0
        """Counts the writes to the weights that have begun, and were not undone."""
        self.processes = Processes()
        self.context = context_length(model)
        self._model = trainable.without_dropout(model)
        self._sharded = settings.fsdp and self.processes.count > 1
        self.device = device = self.processes.device or model.device
        self.dtype = trainable.training_dtype(settings, model, device)
        """What passes compute in. Full weights are kept in float32 all the same."""
        trainable.cast(model, torch.float32 if settings.full_weights else self.dtype)
        if not self._sharded:
            model.to(device)
        self.network: TreeModel | PreTrainedModel = TreeModel.adopt(model) or model
        """The current weights. Sample from them under `torch.no_grad`."""
        torch.manual_seed(settings.seed)
        model.requires_grad_(settings.full_weights)
        self._adapter = None
        if continued:
            self._adapter = trainable.continue_adapter(model, continued)
        elif not settings.full_weights:
            self._adapter = trainable.add_adapter(model, settings.rank, resumed, settings.target_modules)
        trainable.without_dropout(model)  # PEFT's layers are new.
        self._long = False
        """Whether this update has an example that is longer than a pass."""
        if settings.gradient_checkpointing:
            trainable.recompute_layers(model)
        elif device.type == "cpu" and trainable.marked_layers(model):
            # A GPU that runs out of memory raises an error. A CPU's process is killed.
            trainable.recompute_layers(model, lambda: self._long)
        if self._sharded:
            self.processes.shard(model, trainable.decoder_layers(model))
        self._weights = {name: weight for name, weight in model.named_parameters() if weight.requires_grad}
        self._reference, self._anchored = self._snapshot(), False
        # One call of the optimiser cannot mix shards with whole tensors.
        groups = [[w for w in self._weights.values() if is_sharded(w) == kind] for kind in (False, True)]
        self._fused = device.type == "cuda"  # its default there would hold one more copy of the weights
        self._optimizer = torch.optim.AdamW(
            [{"params": group} for group in groups], weight_decay=0.0, fused=self._fused
        )

    def measure(
        self,
        examples: Sequence[Example],
        *,
        entropy: bool = False,
        rivals: int = 0,
        reference: bool = False,
        temperature: float = 1.0,
    ) -> list[Measured]:
        """Each reply's log-probabilities, with no gradient. `reference` takes the reference weights."""
        passes = self._passes(examples, temperature, entropy, rivals)
        with torch.no_grad(), self._as_reference() if reference else nullcontext():
            own = {number: reply for replies in self._walk(passes) for number, reply in replies.items()}
        every = {number: reply for share in self.processes.gather(own) for number, reply in share.items()}
        return [every[number] for number in range(len(examples))]

    def tokens(self, examples: Sequence[Example]) -> int:
        """How many tokens all processes would compute for these examples."""
        return sum(self.processes.gather(planned_tokens(self._plan(examples), examples)))

    def anchor(self) -> None:
        """Make the current weights the reference. Until then, it is the starting weights."""
        self._reference, self._anchored = self._snapshot(), True

    def update(
        self, terms: Sequence[Term], *, temperature: float = 1.0, rate: float = 1.0, max_kl: float = 0.0
    ) -> dict[str, float]:
        """One optimiser step on the sum of the terms, at `rate` times the scheduled learning rate.

        With no terms, only the schedule moves. With `max_kl`, a step that moves the replies' tokens further
        than that on average is shortened. It then has no momentum, which would carry on what was taken back.
        """
        passes = self._passes([example for example, _ in terms], temperature)
        self._long = any(len(example) > self.settings.pass_tokens for example in passes.examples)
        loss = 0.0
        before: dict[int, Tensor] = {}
        self._optimizer.zero_grad()
        with torch.enable_grad():
            for replies in self._walk(passes):
                part = torch.stack([terms[i][1](reply.logprobs) for i, reply in replies.items()]).sum()
                part.backward()
                loss += part.item()
                before |= {number: reply.logprobs.detach() for number, reply in replies.items()}
        norm = self.processes.sum_gradients(list(self._weights.values()))
        loss, tokens = map(sum, zip(*self.processes.gather((loss, passes.tokens)), strict=True))
        if not (math.isfinite(loss) and math.isfinite(norm)):
            raise AgentmwError(
                f"The loss or its gradient stopped being finite at update {self.updated + 1}. Check that the "
                f"rewards are finite, and try a learning rate below {self.settings.learning_rate:g}."
            )
        rate *= self.settings.rate(self.updated, self.updates)
        metrics = {"loss": loss, "gradient_norm": norm, "learning_rate": rate, "tokens": tokens}
        if terms and max_kl:
            start = self._snapshot()
            self._step(rate, norm, momentum=0.0)
            kl = self._moved(passes, before)
            if kl > max_kl:  # KL grows with the square of a small step.
                self._shorten(start, math.sqrt(max_kl / kl))
            metrics |= {"step_kl": kl, "shortened": kl > max_kl}
        elif terms:
            self._step(rate, norm, momentum=MOMENTUM)
        self._optimizer.zero_grad()
        self.updated += 1
        return metrics

    def _step(self, rate: float, norm: float, momentum: float) -> None:
        self._changes += 1
        for group in self._optimizer.param_groups:
            group["lr"], group["betas"] = rate, (momentum, group["betas"][1])
        if norm > MAX_GRADIENT_NORM:
            for weight in self._weights.values():
                local(weight.grad).mul_(MAX_GRADIENT_NORM / norm)
        self._optimizer.step()

    @torch.no_grad()
    def _moved(self, passes: Passes, before: dict[int, Tensor]) -> float:
        """KL(before || now) for each token of the replies, on average."""
        own = sum(
            kl_k3(before[number], reply.logprobs).item()
            for replies in self._walk(passes)
            for number, reply in replies.items()
        )
        return float(sum(self.processes.gather(own)) / sum(len(each.reply) for each in passes.examples))

    def _shorten(self, start: Sequence[Tensor], share: float) -> None:
        """Keep `share` of the way from `start` to the current weights."""
        for weight, value in zip(self._weights.values(), start, strict=True):
            local(weight).lerp_(value.to(weight.device), 1 - share)

    def export(self, folder: str | os.PathLike[str], *, base: str | None = None) -> None:
        """Write a PEFT or transformers folder. `base` is the model that an adapter names as its own."""
        if self._adapter:
            if base:
                self._adapter.peft_config["default"].base_model_name_or_path = base
            named = [(name, w) for name, w in self._adapter.named_parameters() if w.requires_grad]
            options = {"state_dict": self._collect(named), "save_embedding_layers": False}
        else:
            options = {"state_dict": self._collect(self._model.state_dict().items())}
        saved: Any = self._adapter or self._model
        self.processes.once(lambda: saved.save_pretrained(os.fspath(folder), **options))

    def save(self, file: Path) -> None:
        """All that `load` needs to go on exactly. It does not depend on the number of processes."""
        tensors = self._collect([("updated", torch.tensor(self.updated)), *self._state()])
        if self._anchored:
            with self._as_reference():
                for name, tensor in self._collect(self._weights.items()).items():
                    tensors[f"{name}/reference"] = tensor.to("cpu", copy=True)
        self.processes.once(lambda: save_file(tensors, file))

    def load(self, file: Path) -> None:
        with safe_open(file, "pt") as saved, torch.no_grad():
            self.updated, names = int(saved.get_tensor("updated")), set(saved.keys())
            if any(name.endswith("/reference") for name in names):
                for name, weight in self._weights.items():
                    weight.copy_(placed_like(saved.get_tensor(f"{name}/reference"), weight))
                self.anchor()
            self._restore(saved.get_tensor, names)

    def mark(self) -> Mark:
        tensors = None
        if self._adapter and not self._sharded and self.processes.rank == 0:
            tensors = {name: tensor.detach().to("cpu", copy=True) for name, tensor in self._state()}
        return Mark(self.updated, self._changes, self._reference, self._anchored, tensors)

    def can_rewind(self, mark: Mark) -> bool:
        """Whether this process alone can go back there, and then `save`."""
        return not self._sharded and (mark.tensors is not None or mark.changes == self._changes)

    def rewind(self, mark: Mark) -> None:
        self._optimizer.zero_grad()
        self.updated, self._reference, self._anchored = mark.updated, mark.reference, mark.anchored
        if mark.tensors is not None:
            self._restore(mark.tensors.__getitem__, mark.tensors)

    def _state(self) -> Iterator[tuple[str, Tensor]]:
        """Each weight under training, and what the optimiser keeps of it."""
        for name, weight in self._weights.items():
            yield name, weight
            for key, tensor in self._optimizer.state.get(weight, {}).items():
                yield f"{name}/{key}", tensor

    @torch.no_grad()
    def _restore(self, read: Callable[[str], Tensor], names: Container[str]) -> None:
        """Take up what `_state` gave."""
        self._optimizer.state.clear()
        for name, weight in self._weights.items():
            weight.copy_(placed_like(read(name), weight))
            if f"{name}/step" in names:
                state = {key: placed_like(read(f"{name}/{key}"), weight) for key in _MOMENTS}
                step = read(f"{name}/step").to(weight.device if self._fused else "cpu", copy=True)
                self._optimizer.state[weight] = state | {"step": step}

    def _collect(self, named: Iterable[tuple[str, Tensor]]) -> dict[str, Tensor]:
        """Whole tensors, in the first process. Shards are joined one at a time, and wait on the CPU."""
        tensors = {}
        for name, tensor in named:
            joined = whole(tensor)
            if self.processes.rank == 0:
                tensors[name] = joined.cpu() if is_sharded(tensor) else joined
        return tensors

    def _passes(
        self, examples: Sequence[Example], temperature: float, entropy: bool = False, rivals: int = 0
    ) -> Passes:
        require_positive(temperature=temperature)
        if not all(example.prompt and example.reply for example in examples):
            raise AgentmwError("An example has an empty prompt or reply. Leave it out.")
        if self.context and (longest := max(map(len, examples), default=0)) > self.context:
            raise AgentmwError(
                f"An example has {longest} tokens, and the model's context is {self.context}. "
                "Leave it out, or use a model with a longer context."
            )
        autocast = trainable.computing_in(self.dtype, self._model)
        return Passes(self.network, examples, autocast, temperature, entropy, rivals)

    def _plan(self, examples: Sequence[Example]) -> list[Part]:
        rank, ranks = self.processes.rank, self.processes.count
        if not isinstance(self.network, TreeModel):
            return [[number] for number in range(rank, len(examples), ranks)]
        return plan(examples, self.settings.pass_tokens, stems=not self._sharded, rank=rank, ranks=ranks)

    def _walk(self, passes: Passes) -> Iterator[dict[int, Measured]]:
        """This process's passes. Under FSDP all must make as many, each forward and then backward."""
        parts = self._plan(passes.examples)
        idle = max(self.processes.gather(len(parts))) - len(parts) if self._sharded else 0
        yield from passes.walk(parts)
        for _ in range(idle):
            (reply,) = passes.replies([_IDLE])
            if torch.is_grad_enabled():
                (0 * reply.logprobs.sum()).backward()

    @contextmanager
    def _as_reference(self) -> Iterator[None]:
        """The current weights wait on their device, in the room that gradients take during an update."""
        current = [local(weight).clone() for weight in self._weights.values()]
        self._changes += 1
        try:
            self._assign(self._reference)
            yield
        finally:
            self._assign(current)
            self._changes -= 1

    def _snapshot(self) -> list[Tensor]:
        return [local(weight).to("cpu", copy=True) for weight in self._weights.values()]

    def _assign(self, values: Sequence[Tensor]) -> None:
        for weight, value in zip(self._weights.values(), values, strict=True):
            local(weight).copy_(value)
