from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from agentmw.models.attention import TreeModel
from agentmw.models.tree import TokenTree
from agentmw.train.batches import Example, pack
from agentmw.train.losses import imitation_loss, reply_logprobs
from tests.tiny import tiny_model

tokens = st.lists(st.integers(3, 5), min_size=1, max_size=8)
examples = st.lists(st.builds(Example, tokens, tokens, st.just(1.0)), min_size=1, max_size=5)


@cache
def pair(architecture):
    return TreeModel.adopt(tiny_model(architecture)), tiny_model(architecture)


def test_imitation_loss():
    assert imitation_loss(torch.tensor([-0.2, -1, -2]), torch.tensor([2, 0.5, 0]), 1) == pytest.approx(0.9)


@pytest.mark.parametrize("architecture", ["llama", "mistral"])
@settings(max_examples=15)
@given(examples)
def test_a_tree_gives_the_loss_and_gradients_of_separate_sequences(architecture, examples):
    tree, plain = pair(architecture)
    expected = 0
    for e in examples:
        inputs, labels = torch.tensor([e.prompt + e.reply]), torch.tensor([[-100] * len(e.prompt) + e.reply])
        expected = expected + plain(inputs, labels=labels).loss * len(e.reply)
    actual = -reply_logprobs(tree, examples).sum()
    assert actual.item() == pytest.approx(expected.item(), abs=1e-4)
    assert -reply_logprobs(plain, examples).sum().item() == pytest.approx(expected.item(), abs=1e-4)
    torch.testing.assert_close(
        torch.autograd.grad(actual, list(tree.model.parameters())),
        torch.autograd.grad(expected, list(plain.parameters())),
        atol=1e-3,
        rtol=1e-3,
    )


@given(examples, st.integers(0, 20))
def test_packing_loses_nothing_and_keeps_its_bound(examples, bound):
    groups = list(pack(examples, bound))
    assert sorted(id(e) for group in groups for e in group) == sorted(map(id, examples))
    assert all(len(g) == 1 or len(TokenTree.of([e.inputs for e in g])) <= bound for g in groups)
