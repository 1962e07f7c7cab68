"""SPACE's loss, L_on + imitation_weight * L_off, as terms for the learner. Each part is a mean over runs."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor

from agentmw.models.text.template import Template
from agentmw.train.advantages import imitation_weight
from agentmw.train.engine.batches import Example
from agentmw.train.engine.learner import Learner, Term
from agentmw.train.engine.losses import clipped_loss, imitation_loss, kl_k3
from agentmw.train.rollouts.calls import token_calls
from agentmw.train.rollouts.record import SampledTurn
from agentmw.train.space.credit import Move, advantages, by_token
from agentmw.train.space.settings import SpaceSettings

Credited = list[tuple[Example, list[float]]]
"""A run: each turn, with the advantage of each token of its reply."""


def credit(
    rewards: Sequence[float],
    runs: Sequence[Sequence[SampledTurn]],
    template: Template,
    settings: SpaceSettings,
) -> list[Credited]:
    """For the runs of one task."""
    found = advantages(
        rewards,
        [[_moves(turn) for turn in run] for run in runs],
        discount=settings.discount,
        weight=settings.chunk_weight if settings.variant == "space" else 0.0,
        penalty=settings.invalid_penalty,
    )
    return [
        [_by_token(turn, own, template) for turn, own in zip(*pair, strict=True)]
        for pair in zip(runs, found, strict=True)
    ]


def to_imitate(run: Sequence[SampledTurn], template: Template) -> Credited:
    """Weight 1 for each token, except those of an action that failed. That stays only as history."""
    return [_by_token(turn, [float(not move.invalid) for move in _moves(turn)], template) for turn in run]


def on_policy_terms(learner: Learner, runs: Sequence[Credited], settings: SpaceSettings) -> list[Term]:
    """The learner's present weights are the old policy. A sampler's own figures would differ by rounding."""
    turns = [
        (example, values) for run in runs for example, values in run if settings.kl_weight or any(values)
    ]
    measure = partial(learner.measure, [example for example, _ in turns], temperature=settings.temperature)
    old = measure()
    reference = measure(reference=True) if settings.kl_weight else old

    def loss(number: int, logprobs_R: Tensor) -> Tensor:
        advantages_R = torch.tensor(turns[number][1])
        clipped = clipped_loss(logprobs_R, old[number].logprobs, advantages_R, epsilon=settings.clip)
        return (clipped + settings.kl_weight * kl_k3(logprobs_R, reference[number].logprobs)) / len(runs)

    return [(example, partial(loss, number)) for number, (example, _) in enumerate(turns)]


def off_policy_terms(runs: Sequence[Credited], weight: float, context: int | None) -> list[Term]:
    """Self-imitation: no ratio, and nothing from an action that was no better than its group."""
    terms: list[Term] = []
    for example, values in (turn for run in runs for turn in run):
        weights_R = torch.tensor([*map(imitation_weight, values)]) * weight / len(runs)
        if weights_R.any() and (context is None or len(example) <= context):
            terms.append((example, partial(imitation_loss, weights_R=weights_R)))
    return terms


def _by_token(turn: SampledTurn, of_actions: list[float], template: Template) -> tuple[Example, list[float]]:
    example = Example(turn.prompt, turn.reply)
    if len(set(of_actions)) == 1:
        return example, of_actions[:1] * len(turn.reply)
    return example, by_token(token_calls(template, turn), of_actions)


def _moves(turn: SampledTurn) -> list[Move]:
    """A reply that ran nothing is still a round. It is an answer, or else invalid."""
    seen = str(turn.messages[-1]["content"])
    return [Move(one.anchor, one.outcome.failed) for one in turn.acted] or [
        Move(seen, "tool_calls" in turn.message)
    ]
