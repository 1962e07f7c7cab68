"""SPACE with an environment (algorithm 1). GRPO, with chunks or without, is the same loop.

To the paper's step we add replays: past wins are cut afresh, as logs are, and imitated.
"""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from langchain_core.language_models import BaseChatModel

from agentmw.chunks.skills import Library, Skill, WithSkills
from agentmw.chunks.skills.loan import Loan
from agentmw.envs.protocol import Environment
from agentmw.train.engine.learner import Learner, Term
from agentmw.train.rollouts.prompts import Prompts
from agentmw.train.rollouts.recipe import OnlineRecipe
from agentmw.train.rollouts.record import Rollout
from agentmw.train.rollouts.report import Report
from agentmw.train.rollouts.tasks import seed_of
from agentmw.train.space.expansion import Expansion, Played, played, regrouped
from agentmw.train.space.induction import induce, trace_of
from agentmw.train.space.logged import Chunking
from agentmw.train.space.objective import Credited, credit, off_policy_terms, on_policy_terms, to_imitate
from agentmw.train.space.settings import SpaceSettings
from agentmw.train.space.wins import Wins, winners


class Lesson(NamedTuple):
    """What one task's rollouts teach."""

    on: list[Credited]
    """Runs as the policy wrote them, for the policy gradient."""
    off: list[Credited]
    """Rewritten runs, to imitate."""


@dataclass
class OnlineSpace(OnlineRecipe[SpaceSettings]):
    chunking: Chunking
    library: Library
    skill_model: BaseChatModel | None
    is_graph: bool

    phases = ("sampling", "expansion", "update", "induction", "evaluation")
    counts = ("skill_faults", "skills_refused")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.updates += sum(map(self.settings.replays_in, range(self.steps)))
        self.template = Prompts(self.template)
        self._wins = Wins()

    def _learn(self, index: int, learner: Learner, report: Report) -> None:
        settings = self.settings
        if index == 0:
            learner.anchor()
        with report.timed("sampling"):
            groups = self._sample(learner, index, report)
        with report.timed("expansion"):
            lessons = [self._credit(group, report) for group in groups]
            if settings.keeps_wins:
                self._remember(groups, report)
        with report.timed("update"):
            self._update(learner, lessons, report)
            self._replay(learner, index, report)
        if settings.skilled and (index % settings.induce_every == 0 or not self.library.skills):
            with report.timed("induction"):
                self._induce(learner, [*chain(*groups)], report)
        report.totals["skills"] = len(self.library.skills)

    def state(self) -> Any:
        return {**self.library.to_json(), "wins": self._wins.state()}

    def restore(self, state: Any) -> None:
        self.library, self._wins = Library.from_json(state), Wins(state.get("wins", ()))

    def _sample(self, learner: Learner, index: int, report: Report) -> list[list[Rollout]]:
        """Each task's rollouts. The first few are given skills."""
        settings, size = self.settings, self.settings.rollouts

        def wrap(entry: int, env: Environment) -> Environment:
            if entry % size >= settings.skilled:
                return env
            return WithSkills(env, self._skills_for(env.category), as_tools=settings.skills_as_tools)

        def lend(entry: int) -> Library:
            if entry % size >= settings.skilled:
                return Library()
            return Loan(self._skills_for(""), as_tools=settings.skills_as_tools)

        giving = {"skills": lend} if self.is_graph else {"wrap": wrap}
        groups = self._groups(index, learner, report, size, note=Played.of, **giving)
        for rollout in chain(*groups):
            if (usage := played(rollout).usage) is None:
                report.judge([rollout])
                continue
            faulty = {fault.skill for fault in usage.faults}
            self.library.record(set(usage.used) - faulty, rollout.won)
            self.library.record(faulty, False)
            report.totals["skill_faults"] += len(usage.faults)
            if not rollout.success_unknown:
                report.values["skill_success"].append(rollout.won)
            report.values["skill_use"].append(bool(usage.used))
        return groups

    def _skills_for(self, category: str) -> list[Skill]:
        """Unless they are tools, none is in the prompt, so all can stand by."""
        return self.library.retrieve(category) if self.settings.skills_as_tools else self.library.skills

    def _credit(self, group: Sequence[Rollout], report: Report) -> Lesson:
        """A task's runs with skills and without are ranked as one group."""
        plain = [rollout for rollout in group if not played(rollout).usage]
        skilled = [rollout for rollout in group if played(rollout).usage]
        expanded = [e.replies(e.as_played(self.chunking), self.template) for e in map(Expansion, skilled)]
        runs = [rollout.turns for rollout in plain] + expanded
        credited = credit([rollout.reward for rollout in plain + skilled], runs, self.template, self.settings)
        report.values["skill_chunk"] += [len(turn.acted) for turn in chain(*expanded)]
        report.values["with_advantage"] += [any(any(values) for _, values in run) for run in credited]
        return Lesson(credited[: len(plain)], credited[len(plain) :])

    def _remember(self, groups: Sequence[Sequence[Rollout]], report: Report) -> None:
        """Of each task's wins, the one with the best reward and then the fewest chunks."""
        cut = regrouped([*chain(*groups)], self.chunking)
        for group in groups:
            if won := winners(group):
                best = min(won, key=lambda rollout: (-rollout.reward, len(cut[rollout].chunks)))
                run = cut[best].expansion.replies(cut[best].chunks, self.template)
                self._wins.add(best.seed, to_imitate(run, self.template))
                report.values["regrouped_chunk"] += [len(turn.acted) for turn in run]
        report.totals["wins_kept"] = len(self._wins)

    def _update(self, learner: Learner, lessons: Sequence[Lesson], report: Report) -> None:
        settings = self.settings

        def terms(batch: Sequence[Lesson]) -> list[Term]:
            on, off = [run for one in batch for run in one.on], [run for one in batch for run in one.off]
            imitation = off_policy_terms(off, settings.imitation_weight, learner.context)
            return on_policy_terms(learner, on, settings) + imitation

        # Every mini-batch's old log-probabilities are read before the first update moves the weights.
        for batch in [terms(lessons[first :: settings.updates]) for first in range(settings.updates)]:
            report.add(learner.update(batch, temperature=settings.temperature, max_kl=settings.max_kl))

    def _replay(self, learner: Learner, index: int, report: Report) -> None:
        """The guard on KL is off: it would stop the policy from leaving one action a reply."""
        rng = random.Random(seed_of(self.seed, "replay", index))
        for _ in range(self.settings.replays_in(index)):
            runs = self._wins.sample(learner.settings.batch_size, rng)
            metrics = learner.update(off_policy_terms(runs, 1, learner.context))
            report.values["replay_loss"].append(metrics["loss"])

    def _induce(self, learner: Learner, rollouts: Sequence[Rollout], report: Report) -> None:
        """Boundaries are found afresh, so that a skill can be longer than any chunk of the policy's."""

        def induced() -> tuple[Any, int]:
            found = regrouped(rollouts, self.chunking, valid_only=True).items()
            traces = [trace_of(groups, played(r).category) for r, (_, groups) in found if r.won and groups]
            refused = induce(self.library, traces, self.skill_model)
            self.library.prune()
            return self.library.to_json(), refused

        state, report.totals["skills_refused"] = learner.processes.once(induced)
        self.library = Library.from_json(state)
