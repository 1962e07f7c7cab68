"""Reply log-probabilities, and the losses over them.

Axes: N tree nodes, R reply tokens of all examples, U distinct nodes that predict one, V vocabulary.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedModel

from agentmw.models.attention import TreeModel
from agentmw.models.tree import TokenTree
from agentmw.train.batches import Example


def reply_logprobs(model: TreeModel | PreTrainedModel, examples: Sequence[Example]) -> Tensor:
    """[R], in the order of the examples. A `TreeModel` computes their shared tokens once."""
    if not isinstance(model, TreeModel):
        return torch.cat([_alone(model, example) for example in examples])
    tree = TokenTree.of([example.inputs for example in examples])
    hidden_NH = model.hidden(tree)
    sources = [n for e, path in zip(examples, tree.paths, strict=True) for n in path[-len(e.reply) :]]
    nodes_U, rows_R = torch.tensor(sources, device=hidden_NH.device).unique(return_inverse=True)
    logprobs_UV = model.logits(hidden_NH[nodes_U]).log_softmax(-1)
    return logprobs_UV[rows_R, [token for example in examples for token in example.reply]]


def imitation_loss(logprobs_R: Tensor, weights_R: Tensor, runs: int) -> Tensor:
    """SPACE's off-policy loss: -(1 / runs) * sum of weight * log p. The weights are clipped advantages."""
    return -(weights_R * logprobs_R).sum() / runs


def _alone(model: PreTrainedModel, example: Example) -> Tensor:
    length = len(example.reply)
    inputs = torch.tensor([example.inputs], device=model.device)
    logits_RV: Tensor = model(inputs, use_cache=False, logits_to_keep=length).logits[0, -length:]
    return logits_RV.float().log_softmax(-1)[range(length), example.reply]
