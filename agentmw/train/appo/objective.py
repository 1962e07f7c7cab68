"""A trajectory's part of the loss, as terms for the learner. A turn with no advantage is never computed."""

from collections.abc import Sequence
from functools import partial

import torch

from agentmw.train.appo.credit import MAX_RATIO
from agentmw.train.appo.trajectory import Trajectory
from agentmw.train.engine.learner import Term
from agentmw.train.engine.losses import clipped_loss, imitation_loss, kl_k3


def clipped_terms(
    trajectory: Trajectory, advantages: Sequence[float], old: Sequence[float], clip: float, share: float
) -> list[Term]:
    """-share * mean over tokens of min(rho * A, clip(rho) * A): APPO's equation 8, for one rollout."""
    loss = partial(clipped_loss, epsilon=clip, cap=MAX_RATIO)
    turns = zip(trajectory.examples, trajectory.by_turn(advantages), trajectory.by_turn(old), strict=True)
    return [
        (
            example,
            partial(
                loss, old_R=torch.tensor(before), advantages_R=torch.tensor(own) * share / len(trajectory)
            ),
        )
        for example, own, before in turns
        if any(own)
    ]


def kl_terms(trajectory: Trajectory, reference: Sequence[float], share: float) -> list[Term]:
    """share * mean over tokens of KL(policy || reference)."""

    def loss(reference_R: torch.Tensor, logprobs_R: torch.Tensor) -> torch.Tensor:
        return kl_k3(logprobs_R, reference_R) * share / len(trajectory)

    turns = zip(trajectory.examples, trajectory.by_turn(reference), strict=True)
    return [(example, partial(loss, torch.tensor(own))) for example, own in turns]


def weighted_terms(trajectory: Trajectory, weights: Sequence[float], share: float) -> list[Term]:
    """-share * mean over tokens of weight * log p."""
    return [
        (example, partial(imitation_loss, weights_R=torch.tensor(own) * share / len(trajectory)))
        for example, own in zip(trajectory.examples, trajectory.by_turn(weights), strict=True)
        if any(own)
    ]
