"""The paper's branches (algorithm 1): draw the best-scored tokens again, and credit what came before them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

from agentmw.train.appo.branching import choose, future_values, rank, rank_by_entropy, z_scores
from agentmw.train.appo.credit import (
    FUTURE_CLIP,
    RolloutBranch,
    base_advantages,
    future_advantages,
    is_unstable,
    scale,
)
from agentmw.train.appo.step import OnlineStep, Root
from agentmw.train.appo.trajectory import TrajectoryScores
from agentmw.train.rollouts.record import Cut


def credit_redraws(step: OnlineStep, roots: Sequence[Root], key: int, *, updated: bool) -> None:
    """For one mini-batch. `updated` says whether the weights have changed since `roots` were sampled."""
    with step.report.timed("scoring"):
        trajectories = [root.trajectory for root in roots]
        now = step.read(trajectories, entropy=True) if updated else [root.old for root in roots]
        cuts = _cuts(step, roots, now)
    branches = _branches(step, cuts, key)
    with step.report.timed("scoring"):
        for root, reading in zip(roots, now, strict=True):
            step.credit(root, _advantages(step, root, reading, branches[root]))


def _cuts(step: OnlineStep, roots: Sequence[Root], now: Sequence[TrajectoryScores]) -> list[tuple[Root, int]]:
    cuts, text_of = [], cache(lambda token: step.template.decode([token]))
    for root, reading in zip(roots, now, strict=True):
        if step.settings.variant == "entropy":
            ranking = rank_by_entropy(reading.entropies)
        else:
            futures = future_values(reading.shifts(root.old.logprobs), root.trajectory.places)
            ranking = rank(futures, reading.entropies)
            step.report.totals["entropy_fallbacks"] += ranking.by_entropy
        texts = [text_of(token) for token in root.trajectory.tokens]
        cuts += [(root, index) for index in choose(ranking, texts, step.settings.branches)]
    return cuts


def _branches(
    step: OnlineStep, cuts: Sequence[tuple[Root, int]], key: int
) -> dict[Root, list[RolloutBranch]]:
    """Branches come from newer weights than their parents, so they are compared only with each other."""
    asked = [Cut(root.rollout, *root.trajectory.locate(index)) for root, index in cuts]
    groups: dict[int, list[tuple[Root, int, float]]] = defaultdict(list)
    for (root, index), branch in zip(cuts, step.branch(asked, key), strict=True):
        if branch:
            groups[root.task].append((root, index, branch.reward))
    branches: dict[Root, list[RolloutBranch]] = defaultdict(list)
    for group in groups.values():
        for (root, index, _), advantage in zip(group, z_scores([each[2] for each in group]), strict=True):
            branches[root].append(RolloutBranch(index, advantage))
    return branches


def _advantages(
    step: OnlineStep, root: Root, reading: TrajectoryScores, branches: Sequence[RolloutBranch]
) -> list[float]:
    shifts = reading.shifts(root.old.logprobs)
    base = base_advantages(root.advantage, len(shifts), branches)
    if is_unstable(base, shifts):
        step.report.totals["unstable"] += 1
        return [0.0] * len(base)
    futures = future_advantages(base, shifts, root.trajectory.places)
    step.report.values["saturated"] += [future == FUTURE_CLIP[1] for future in futures]
    return scale(base, futures, step.settings.future_weight)
