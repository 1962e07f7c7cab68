import math
import random
from types import SimpleNamespace

import pytest
import torch

from agentmw.train import Settings, SpaceSettings
from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner
from agentmw.train.space.objective import off_policy_terms, on_policy_terms
from tests.tiny import tiny_model


def test_the_losses_of_one_run_each():
    example, space = Example([1], [2, 3, 4]), SpaceSettings(kl_weight=0)
    ((_, off),) = off_policy_terms([[(example, [3, 0.5, -1])]], space.imitation_weight, None)
    old = SimpleNamespace(measure=lambda *_, **__: [SimpleNamespace(logprobs=torch.zeros(3))])
    ((_, on),) = on_policy_terms(old, [[(example, [1, -1, 2])]], space)
    imitation, clipped = off(torch.tensor([-0.2, -1, -2])), on(torch.tensor([1.5, 0.5, 1.1]).log())
    assert (imitation / 0.1, clipped, clipped + imitation) == pytest.approx((0.9, -2.6, -2.51), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_is_that_of_the_formula_on_separate_sequences(seed, monkeypatch):
    rng, space = random.Random(seed), SpaceSettings(temperature=0.8, kl_weight=0.3)

    def run():
        text = [3, 4, 5, *rng.choices(range(3, 16), k=14)]
        return [
            (Example(text[:at], text[at : at + 3]), [rng.uniform(-3, 3) for _ in range(3)])
            for at in (3, 9, 14)
        ]

    def logprobs(example):
        logits = plain(torch.tensor([example.prompt + example.reply])).logits[0, len(example.prompt) - 1 : -1]
        return (logits / 0.8).log_softmax(-1)[range(3), example.reply]

    def move_both():
        with torch.no_grad():
            for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
                theirs.copy_(ours.add_(0.02 * torch.randn_like(ours)))
            return {id(example): logprobs(example) for run in on for example, _ in run}

    on, off, model, plain = [run(), run(), run()], [run(), run()], tiny_model(), tiny_model()
    learner = Learner(model, Settings(full_weights=True), 1)
    reference = {id(example): logprobs(example).detach() for run in on for example, _ in run}
    old = move_both()
    terms = on_policy_terms(learner, on, space) + off_policy_terms(off, 0.5, None)
    move_both()

    expected, clipped = 0, 0
    for example, values in (turn for run in on for turn in run):
        for p, before, start, a in zip(
            logprobs(example), old[id(example)], reference[id(example)], values, strict=True
        ):
            ratio = (p - before).exp()
            clipped += not 0.8 < ratio < 1.2
            kl = (start - p).exp() - (start - p) - 1
            expected += (0.3 * kl - min(ratio * a, ratio.clamp(0.8, 1.2) * a)) / len(on)
    for example, values in (turn for run in off for turn in run):
        expected -= sum(
            0.5 * min(max(a, 0), 2) * p for p, a in zip(logprobs(example), values, strict=True)
        ) / len(off)
    expected.backward()

    gradients = []
    monkeypatch.setattr("agentmw.train.engine.learner.MAX_GRADIENT_NORM", math.inf)
    monkeypatch.setattr(
        torch.optim.AdamW, "step", lambda _: gradients.extend(w.grad for w in model.parameters())
    )
    assert learner.update(terms, temperature=0.8)["loss"] == pytest.approx(expected.item(), abs=1e-4)
    assert 0 < clipped < 27
    for actual, weight in zip(gradients, plain.parameters(), strict=True):
        torch.testing.assert_close(actual, weight.grad, atol=1e-4, rtol=1e-3)
