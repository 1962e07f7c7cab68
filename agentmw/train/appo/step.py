"""What every variant has at hand in one step: its initial rollouts, and ways to read and branch them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from agentmw.models.text.template import Template
from agentmw.train.appo.objective import clipped_terms
from agentmw.train.appo.settings import AppoSettings
from agentmw.train.appo.trajectory import Trajectory, TrajectoryScores, read
from agentmw.train.engine.learner import Learner, Term
from agentmw.train.rollouts.record import Cut, Rollout, Rollouts
from agentmw.train.rollouts.report import Report


@dataclass(eq=False)
class Root:
    """An initial rollout."""

    rollout: Rollout
    task: int
    """Which of the step's groups it is in."""
    advantage: float
    """Within that group."""
    trajectory: Trajectory
    old: TrajectoryScores
    """Under the weights that sampled it."""
    terms: list[Term] = field(default_factory=list)
    """Its part of the loss, which the variant decides."""


@dataclass(frozen=True)
class OnlineStep:
    learner: Learner
    rollouts: Rollouts
    template: Template
    settings: AppoSettings
    report: Report

    def read(self, trajectories: Sequence[Trajectory], **options: Any) -> list[TrajectoryScores]:
        return read(self.learner, trajectories, temperature=self.settings.temperature, **options)

    def branch(self, cuts: Sequence[Cut], key: int) -> list[Rollout | None]:
        report = self.report
        with report.timed("branching"):
            branches = self.rollouts.branch(cuts, key=key, temperature=self.settings.temperature)
        report.totals["branches"] += len(cuts)
        for cut, branch in zip(cuts, branches, strict=True):
            if branch is None:  # It has used its place in the budget.
                report.totals["rollouts"] += 1
                continue
            kept = sum(len(turn.reply) for turn in cut.rollout.turns[: cut.turn]) + cut.token
            report.count([branch], kept_tokens=kept)
            report.values["branch_reward"].append(branch.reward)
            report.values["branch_differs"].append(branch.reward != cut.rollout.reward)
        return branches

    def credit(self, root: Root, advantages: Sequence[float]) -> None:
        """The paper sums over a task's N initial rollouts and divides by its whole budget M."""
        settings = self.settings
        share = settings.updates / (settings.rollouts * settings.tasks)
        root.terms = clipped_terms(root.trajectory, advantages, root.old.logprobs, settings.clip, share)
