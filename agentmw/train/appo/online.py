"""The loop of APPO with an environment. Its variants differ only in how initial rollouts are credited."""

from collections.abc import Sequence
from itertools import chain

from agentmw.train.appo.branching import z_scores
from agentmw.train.appo.counterfactual import credit_forks
from agentmw.train.appo.influence import RIVALS
from agentmw.train.appo.objective import kl_terms
from agentmw.train.appo.redraws import credit_redraws
from agentmw.train.appo.settings import AppoSettings
from agentmw.train.appo.step import OnlineStep, Root
from agentmw.train.appo.trajectory import Trajectory
from agentmw.train.engine.learner import Learner
from agentmw.train.rollouts.recipe import OnlineRecipe
from agentmw.train.rollouts.record import Rollout
from agentmw.train.rollouts.report import Report
from agentmw.train.rollouts.tasks import seed_of

PHASES = ("sampling", "snapshot", "scoring", "branching", "update", "evaluation")
COUNTS = ("branches", "diverged", "entropy_fallbacks", "unstable")


class OnlineAppo(OnlineRecipe[AppoSettings]):
    phases, counts = PHASES, COUNTS

    def _learn(self, index: int, learner: Learner, report: Report) -> None:
        settings = self.settings
        step = OnlineStep(learner, self.source(learner), self.template, settings, report)
        if index == 0 and settings.kl_weight:
            learner.anchor()
        with report.timed("sampling"):
            groups = self._groups(index, learner, report, settings.initial)
        with report.timed("snapshot"):
            batches = [_roots(step, groups, number) for number in range(settings.updates)]
        if settings.variant == "forks":
            credit_forks(step, [*chain(*batches)], seed_of(self.seed, "fork", index))
        for number, roots in enumerate(batches):
            if settings.variant == "grpo":
                for root in roots:
                    step.credit(root, [root.advantage] * len(root.trajectory))
            elif settings.variant != "forks":
                credit_redraws(step, roots, seed_of(self.seed, "branch", index, number), updated=number > 0)
            with report.timed("update"):
                _update(step, roots)


def _roots(step: OnlineStep, groups: Sequence[Sequence[Rollout]], number: int) -> list[Root]:
    """Those of one mini-batch.

    The learner reads its own old log-probabilities. Against the sampler's, a token's change would measure
    only how two engines round.
    """
    members = [
        (rollout, task, advantage)
        for task in range(number, len(groups), step.settings.updates)
        for rollout, advantage in zip(groups[task], z_scores([r.reward for r in groups[task]]), strict=True)
    ]
    trajectories = [Trajectory.of(rollout.turns) for rollout, _, _ in members]
    rivals = RIVALS if step.settings.variant == "forks" else 0
    readings = step.read(trajectories, entropy=number == 0, rivals=rivals)
    roots = [
        Root(*member, own, old) for member, own, old in zip(members, trajectories, readings, strict=True)
    ]
    step.report.judge([root.rollout for root in roots])
    for root in roots:
        sampled = [value for turn in root.rollout.turns for value in turn.logprobs]
        step.report.values["sampler_gap"] += map(abs, root.old.shifts(sampled))
        step.report.values["entropy"] += root.old.entropies
    return roots


def _update(step: OnlineStep, roots: Sequence[Root]) -> None:
    settings = step.settings
    terms = [term for root in roots for term in root.terms]
    step.report.values["with_advantage"] += [bool(root.terms) for root in roots]
    if settings.kl_weight:
        references = step.read([root.trajectory for root in roots], reference=True)
        for root, reference in zip(roots, references, strict=True):
            terms += kl_terms(root.trajectory, reference.logprobs, settings.kl_weight / len(roots))
    step.report.add(step.learner.update(terms, temperature=settings.temperature, max_kl=settings.max_kl))
