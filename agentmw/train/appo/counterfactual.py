"""Counterfactual forks: swap a token that matters, play to the end, and compare the branch with its parent.

From the swap on, the branch's tokens have the advantage q * (R_branch - R_parent), and the parent's have its
negative. At a fixed position, the swapped token's part of that is the policy gradient in expectation.
"""

from collections import defaultdict
from collections.abc import Sequence
from random import Random
from statistics import fmean

from agentmw.train.appo.influence import Doubt, choose_forks, find_doubts
from agentmw.train.appo.objective import clipped_terms
from agentmw.train.appo.step import OnlineStep, Root
from agentmw.train.appo.trajectory import Trajectory
from agentmw.train.engine.learner import Term
from agentmw.train.rollouts.record import Cut, Rollout


def credit_forks(step: OnlineStep, roots: Sequence[Root], key: int) -> None:
    """Call it before any of the step's updates, so that a branch and its parent come from one policy."""
    settings = step.settings
    with step.report.timed("scoring"):
        runs = [(root.rollout.turns, root.old) for root in roots]
        doubts = find_doubts(step.learner, step.template, runs, Random(key), settings.temperature)
    chosen = [
        (root, doubt)
        for root, own in zip(roots, doubts, strict=True)
        for doubt in choose_forks(own, settings.branches)
    ]
    forked = {root for root, _ in chosen}
    step.report.values["forked"] += [root in forked for root in roots]
    if not chosen:
        return
    cuts = [Cut(root.rollout, doubt.turn, doubt.token, doubt.swap) for root, doubt in chosen]
    forks: dict[Root, list[tuple[Doubt, Rollout]]] = defaultdict(list)
    for (root, doubt), branch in zip(chosen, step.branch(cuts, key), strict=True):
        if branch:
            forks[root].append((doubt, branch))
    # Both sides of a fork must weigh the same, so tokens are averaged over the step and not each rollout.
    token_share = settings.updates / settings.tasks / fmean(len(root.trajectory) for root in roots)
    for root, own in forks.items():
        root.terms = _terms(root, own, settings.clip, token_share)


def _terms(root: Root, forks: Sequence[tuple[Doubt, Rollout]], clip: float, token_share: float) -> list[Term]:
    parent, terms = root.trajectory, []
    of_parent = [0.0] * len(parent)
    for doubt, branch in forks:
        advantage = doubt.uncertainty * (branch.reward - root.rollout.reward)
        for index in range(parent.index(doubt.turn, doubt.token), len(parent)):
            of_parent[index] -= advantage
        turns = branch.turns[doubt.turn :]
        own, sampled = Trajectory.of(turns), [value for turn in turns for value in turn.logprobs]
        advantages = [0.0] * doubt.token + [advantage] * (len(own) - doubt.token)
        terms += clipped_terms(own, advantages, sampled, clip, token_share * len(own))
    return terms + clipped_terms(parent, of_parent, root.old.logprobs, clip, token_share * len(parent))
