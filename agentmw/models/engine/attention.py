"""Run a transformers model over a token tree, by giving it an attention function that knows the tree.

Axes: N tree nodes, K past tokens plus nodes, H hidden size, V vocabulary.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from transformers import AttentionInterface, PreTrainedModel

from agentmw.models.engine.training_attention import HAS_KERNEL
from agentmw.models.engine.tree import TokenTree

logger = logging.getLogger(__name__)

_NAME = "agentmw_tree"
LARGE_MASK = 2**19
"""From this many entries, a CPU takes longer to read a mask over the past than to attend twice."""


class Attention(Protocol):
    """Decides what each token of a pass sees. One object serves every layer of one pass."""

    def __call__(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        window: int | None,
        scale: float | None,
    ) -> Tensor:
        """Tensors are [1, head, token, channel]. Keys and values may have fewer heads than queries."""


def agrees(actual: Tensor, expected: Tensor, dtype: torch.dtype) -> bool:
    """Whether two ways to compute something in `dtype` differ only by rounding."""
    tolerance = 1e-3 if dtype == torch.float32 else 5e-2
    return bool((actual.float() - expected.float()).norm() <= tolerance * expected.float().norm())


def attend_stacked(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """Query heads that share a key head are stacked along the node axis, so keys are never repeated.

    The mask's rows repeat once for each of those heads.
    """
    stacked = query.reshape(1, key.shape[1], -1, query.shape[-1])
    output = torch.nn.functional.scaled_dot_product_attention(stacked, key, value, mask, scale=scale)
    return output.reshape(*query.shape[:3], -1)


def _attend_apart(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, scale: float | None) -> Tensor:
    """As `attend_stacked`, with a mask over only the last keys. Every query sees those before them."""
    attend = partial(torch.ops.aten._scaled_dot_product_flash_attention_for_cpu, scale=scale)
    stacked, past = query.reshape(1, key.shape[1], -1, query.shape[-1]), key.shape[2] - mask.shape[1]
    earlier, earlier_mass = attend(stacked, key[:, :, :past], value[:, :, :past])
    own, own_mass = attend(stacked, key[:, :, past:], value[:, :, past:], attn_mask=mask)
    own_share = (own_mass - earlier_mass).sigmoid()[..., None]  # the masses are log-sum-exps
    output: Tensor = earlier.lerp_(own, own_share)
    return output.reshape(query.shape)


@dataclass
class Masked:
    """A small tree after `past` cached tokens, under one mask."""

    tree: TokenTree
    past: int
    kv: Tensor | None
    masks: dict[tuple[int, int | None, int], Tensor] = field(default_factory=dict)

    def __call__(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *,
        window: int | None,
        scale: float | None,
    ) -> Tensor:
        _, heads, nodes, _ = query.shape
        if self.kv is not None:
            kv = self.kv[layer, :, :, : self.past + nodes]
            kv[0, :, self.past :], kv[1, :, self.past :] = key[0], value[0]
            key, value = kv[:1], kv[1:]
        groups = heads // key.shape[1]
        has_kernel = HAS_KERNEL and query.is_cpu and query.dtype == torch.float32 and key.shape == value.shape
        if has_kernel and window is None and groups * nodes * self.past >= LARGE_MASK:
            return _attend_apart(query, key, value, self._mask(0, None, groups, query), scale)
        return attend_stacked(query, key, value, self._mask(self.past, window, groups, query), scale)

    def _mask(self, past: int, window: int | None, groups: int, like: Tensor) -> Tensor:
        if (past, window, groups) not in self.masks:
            visible_NK = self.tree.visibility(past, window, like.device)
            additive_NK = like.new_zeros(visible_NK.shape).masked_fill_(~visible_NK, -torch.inf)
            self.masks[past, window, groups] = additive_NK.repeat(groups, 1)
        return self.masks[past, window, groups]


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: None,
    *,
    agentmw_pass: tuple[Attention, list[int | None]],
    **options: Any,
) -> tuple[Tensor, None]:
    if any(options.get(name) is not None for name in ("softcap", "s_aux", "position_bias")):
        raise NotImplementedError("attention with soft caps, sinks or position biases")
    (attention, windows), layer = agentmw_pass, module.layer_idx
    output = attention(layer, query, key, value, window=windows[layer], scale=options.get("scaling"))
    return output.transpose(1, 2).contiguous(), None


AttentionInterface.register(_NAME, _attend)


class TreeModel:
    """A causal language model that computes each token of a tree once. Build it with `adopt`."""

    def __init__(self, model: PreTrainedModel) -> None:
        self.model = model
        self._config = model.config.get_text_config()
        self._windows = _windows(self._config)
        self.head: Any = model.get_output_embeddings()

    @classmethod
    def adopt(cls, model: PreTrainedModel) -> "TreeModel | None":
        """Switch the model to tree attention, or leave it and return None if that would change its output.

        Architectures differ in more ways than a list could cover, so each is tried against itself.
        """
        # On Hopper GPUs torch prefers cuDNN's attention, which builds a plan for each new length, and nearly
        # every pass has one. The flag is the process's, so a recomputed layer gets the same kernel.
        torch.backends.cuda.enable_cudnn_sdp(False)
        original = model.config._attn_implementation
        sequences = [[3, 4, 5, 6], [3, 4, 7, 8]]
        try:
            with torch.no_grad():
                adopted = cls(model)
                expected_2V = model(torch.tensor(sequences, device=model.device)).logits[:, -1].float()
                model.set_attn_implementation(_NAME)
                tree = TokenTree.of(sequences)
                hidden_NH = adopted.hidden(tree, kv=adopted.new_kv(len(tree)))
                actual_2V = adopted.logits(hidden_NH[[path[-1] for path in tree.paths]])
            if agrees(actual_2V, expected_2V, model.dtype):
                return adopted
            reason = "its output differs"
        except Exception as error:
            reason = str(error)
        model.set_attn_implementation(original)
        logger.warning(
            "%s cannot share prefixes (%s), so it takes a slower path.", type(model).__name__, reason
        )
        return None

    def new_kv(self, capacity: int, dtype: torch.dtype | None = None) -> Tensor:
        config = self._config
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        channels = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        shape = (config.num_hidden_layers, 2, heads, capacity, channels)
        return torch.empty(shape, dtype=dtype or self.model.dtype, device=self.model.device)

    def hidden(self, tree: TokenTree, kv: Tensor | None = None, past: int = 0) -> Tensor:
        """[N, H]. The tree follows the first `past` tokens of `kv`, and its nodes are written after them."""
        return self.run(tree.tokens, [past + depth for depth in tree.depths], Masked(tree, past, kv))

    def run(
        self, tokens: Sequence[int] | Tensor, positions: Sequence[int] | Tensor, attention: Attention
    ) -> Tensor:
        """[N, H]: one pass over tokens in any arrangement, which only `attention` has to know."""
        output = self.model.base_model(
            input_ids=torch.as_tensor(tokens, device=self.model.device)[None],
            position_ids=torch.as_tensor(positions, device=self.model.device)[None],
            use_cache=False,
            agentmw_pass=(attention, self._windows),
        )
        hidden_NH: Tensor = output.last_hidden_state[0]
        return hidden_NH

    def logits(self, hidden_NH: Tensor, tokens: list[int] | None = None) -> Tensor:
        """[N, V] in float32, or with `tokens` only their columns, from only their rows of the head."""
        if tokens is None:
            logits: Tensor = self.head(hidden_NH).float()
        else:
            bias = None if self.head.bias is None else self.head.bias[tokens].float()
            logits = torch.nn.functional.linear(hidden_NH.float(), self.head.weight[tokens].float(), bias)
        cap = getattr(self._config, "final_logit_softcapping", None)
        return cap * torch.tanh(logits / cap) if cap else logits


def _windows(config: Any) -> list[int | None]:
    """Each layer's attention window. Refuses what differs only on inputs too long for `adopt` to try."""
    window = getattr(config, "sliding_window", None) or None
    default = ["sliding_attention"] * config.num_hidden_layers
    kinds = getattr(config, "layer_types", None) or default
    if others := set(kinds) - {"full_attention", "sliding_attention"}:
        raise NotImplementedError(f"it has {', '.join(sorted(others))} layers")
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope"):
        raise NotImplementedError("its position encoding depends on the sequence's length")
    return [window if kind == "sliding_attention" else None for kind in kinds]
