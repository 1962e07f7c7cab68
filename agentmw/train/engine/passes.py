"""Reply log-probabilities, one pass at a time.

Axes: N tree nodes, R reply tokens, S those in one slice, H hidden size, V vocabulary, K rivals, and F the
figures that are read for each token.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers import PreTrainedModel

from agentmw.models.engine.attention import TreeModel
from agentmw.models.engine.training_attention import KeysValues, Segmented, length
from agentmw.models.engine.tree import TokenTree
from agentmw.train.engine.batches import Example, Part, Stem

CPU_SLICE, GPU_SLICE = 128, 1024
"""The tokens whose logits exist at one time."""


@dataclass(frozen=True)
class Measured:
    """One value for each token of a reply, in float32 on the CPU. Entropies are empty unless asked for."""

    logprobs: Tensor
    entropies: Tensor
    rivals: Tensor
    """[R, K]: the likeliest tokens that could have stood in each one's place. K is 0 unless asked for."""
    rival_logprobs: Tensor


@dataclass
class Passes:
    network: TreeModel | PreTrainedModel
    examples: Sequence[Example]
    autocast: AbstractContextManager[object]
    temperature: float = 1.0
    entropy: bool = False
    rivals: int = 0
    tokens: int = 0
    """How many have been computed so far."""

    def walk(self, parts: Sequence[Part], past: KeysValues | None = None) -> Iterator[dict[int, Measured]]:
        """Yield each pass's replies, by example. To train, call backward on them before asking for more.

        The passes under a stem add up their gradients at its keys and values, and it then goes backward
        once. So memory holds one path of the tree, however wide the tree is.
        """
        for part in parts:
            if not isinstance(part, Stem):
                yield dict(zip(part, self.replies([self.examples[i] for i in part], past), strict=True))
                continue
            attention = Segmented(tree := TokenTree.of([part.tokens]), past or {}, keep=True)
            self._hidden(tree, attention)
            # In float32, as bf16 would lose the later passes' gradients in the sum.
            cut = {layer: (_leaf(k.float()), _leaf(v.float())) for layer, (k, v) in attention.kept.items()}
            yield from self.walk(part.parts, cut)
            reached = [
                (tensor, leaf.grad.to(tensor.dtype))
                for layer, leaves in cut.items()
                for tensor, leaf in zip(attention.kept[layer], leaves, strict=True)
                if leaf.grad is not None
            ]
            if reached:
                torch.autograd.backward([tensor for tensor, _ in reached], [grad for _, grad in reached])
            attention.kept.clear()  # with gradient checkpointing, their graph refers to `attention`

    def replies(self, examples: Sequence[Example], past: KeysValues | None = None) -> list[Measured]:
        """One pass."""
        if isinstance(self.network, TreeModel):
            figures_FR = self._shared(self.network, examples, past or {})
        else:
            figures_FR = torch.cat([self._alone(self.network, example) for example in examples], dim=1)
        replies = figures_FR.cpu().split([len(example.reply) for example in examples], dim=1)
        return [self._measured(reply) for reply in replies]

    def _measured(self, figures_FR: Tensor) -> Measured:
        sizes = [int(self.entropy), self.rivals, self.rivals]
        entropies, rivals_KR, logprobs_KR = figures_FR[1:].detach().split(sizes)
        return Measured(figures_FR[0], entropies.flatten(), rivals_KR.T.long(), logprobs_KR.T)

    def _shared(self, network: TreeModel, examples: Sequence[Example], past: KeysValues) -> Tensor:
        tree = TokenTree.of([example.inputs[length(past) :] for example in examples])
        hidden_NH = self._hidden(tree, Segmented(tree, past))
        # Equal replies to equal prompts are common in a group of rollouts.
        edges: dict[tuple[int, int], int] = {}
        rows = [
            edges.setdefault(edge, len(edges))
            for example, path in zip(examples, tree.paths, strict=True)
            for edge in zip(path[-len(example.reply) :], example.reply, strict=True)
        ]
        nodes_R, targets_R = torch.tensor(list(edges), device=hidden_NH.device).T
        size = CPU_SLICE if hidden_NH.is_cpu else GPU_SLICE
        slices = zip(hidden_NH[nodes_R].split(size), targets_R.split(size), strict=True)
        return torch.cat([self._slice(network, *pair) for pair in slices], dim=1)[:, rows]

    def _hidden(self, tree: TokenTree, attention: Segmented) -> Tensor:
        assert isinstance(self.network, TreeModel)
        self.tokens += len(tree)
        with self.autocast:
            return self.network.run(tree.tokens, [attention.start + d for d in tree.depths], attention)

    def _slice(self, network: TreeModel, hidden_SH: Tensor, targets_S: Tensor) -> Tensor:
        """Its logits are not kept for the backward pass."""

        def read(hidden_SH: Tensor) -> Tensor:
            with self.autocast:
                logits_SV = network.logits(hidden_SH)
            return self._read(logits_SV, targets_S)

        if not hidden_SH.requires_grad:
            return read(hidden_SH)
        if network.head.weight.requires_grad:
            again: Tensor = checkpoint(read, hidden_SH, use_reentrant=False, preserve_rng_state=False)
            return again
        # Under a frozen head, a log-probability depends on its own hidden state alone. Its slope can be
        # taken now, which saves computing the logits again. The term that carries it is zero.
        figures_FS = read(leaf_SH := _leaf(hidden_SH))
        (slopes_SH,) = torch.autograd.grad(figures_FS[0].sum(), leaf_SH)
        return figures_FS.detach() + ((hidden_SH - hidden_SH.detach()).float() * slopes_SH).sum(-1)

    def _alone(self, model: PreTrainedModel, example: Example) -> Tensor:
        kept = len(example.reply)
        self.tokens += len(example) - 1
        inputs = torch.tensor([example.inputs], device=model.device)
        with self.autocast:
            logits_RV = model(inputs, use_cache=False, logits_to_keep=kept).logits[0, -kept:]
        return self._read(logits_RV.float(), inputs.new_tensor(example.reply))

    def _read(self, logits_SV: Tensor, targets_S: Tensor) -> Tensor:
        """[F, S]: log-probabilities, then any entropies, rivals and rivals' log-probabilities."""
        logprobs_SV = (logits_SV if self.temperature == 1 else logits_SV / self.temperature).log_softmax(-1)
        rows = [logprobs_SV.gather(1, targets_S[:, None])[:, 0]]
        if self.entropy:
            rows.append(-(logprobs_SV.exp() * logprobs_SV).nansum(-1))
        if self.rivals:
            best = logprobs_SV.scatter(1, targets_S[:, None], -torch.inf).topk(self.rivals)
            rows += [*best.indices.T.float(), *best.values.T]  # Float32 holds any id below 2**24.
        return torch.stack(rows)


def _leaf(tensor: Tensor) -> Tensor:
    return tensor.detach().requires_grad_(tensor.requires_grad)
