"""What every recipe that learns from rollouts does in a step: sample groups, learn, and evaluate."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from agentmw.errors import AgentmwError
from agentmw.models.text.template import Template
from agentmw.train.engine.learner import Learner
from agentmw.train.engine.recipe import Recipe
from agentmw.train.rollouts.record import Rollout, Rollouts
from agentmw.train.rollouts.recording import RecordedRollouts
from agentmw.train.rollouts.report import Report
from agentmw.train.rollouts.settings import RolloutSettings
from agentmw.train.rollouts.tasks import Tasks, seed_of

S = TypeVar("S", bound=RolloutSettings)

MAX_DROPPED = 32
"""This many rollouts dropped in a row, as when a judge is down, stop the job."""


@dataclass
class OnlineRecipe(Recipe, Generic[S]):
    source: Callable[[Learner], Rollouts]
    template: Template
    tasks: Tasks
    settings: S
    seed: int

    phases: ClassVar[tuple[str, ...]]
    counts: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        self.steps, self.updates = self.settings.steps, self.settings.steps * self.settings.updates
        self.data = self.tasks.data

    def step(self, index: int, learner: Learner) -> Mapping[str, float]:
        report = Report(self.phases, self.counts)
        if index == 0:
            self._evaluate(learner, 0, "starting_", report)
        self._label(learner, index + 1, "training")
        self._learn(index, learner, report)
        report.count_faults(self.source(learner).faults.take())
        if (index + 1) % self.settings.evaluate_every == 0 or index + 1 == self.steps:
            self._evaluate(learner, index + 1, "held_out_", report)
        return report.metrics()

    def _learn(self, index: int, learner: Learner, report: Report) -> None:
        raise NotImplementedError

    def _groups(
        self, index: int, learner: Learner, report: Report, size: int, **options: Any
    ) -> list[list[Rollout]]:
        """`size` rollouts of each of the step's tasks, less those dropped. Not every group is empty."""
        sampled = self._sample_tasks(index, self.seed, learner, report, size, options)
        dropped = 0
        while all(rollout.dropped for rollout in sampled):  # A small step may just have been unlucky.
            dropped += len(sampled)
            if dropped >= MAX_DROPPED:
                raise AgentmwError(f"{dropped} rollouts in a row failed. {sampled[-1].failure}")
            sampled = self._sample_tasks(index, seed_of(self.seed, dropped), learner, report, size, options)
        if not any(rollout.turns for rollout in sampled):
            raise AgentmwError(
                "No rollout called the model. Check that the tasks fit its context, and that the agent uses "
                "the model that it is given."
            )
        groups = (sampled[start : start + size] for start in range(0, len(sampled), size))
        return [[rollout for rollout in group if not rollout.dropped] for group in groups]

    def _sample_tasks(
        self, index: int, seed: int, learner: Learner, report: Report, size: int, options: Mapping[str, Any]
    ) -> list[Rollout]:
        seeds = [task for task in self.tasks.of_step(index, self.settings.tasks, seed) for _ in range(size)]
        key, temperature = seed_of(seed, "sample", index), self.settings.temperature
        sampled = self.source(learner).sample(seeds, key=key, temperature=temperature, **options)
        report.count(sampled)
        return sampled

    def _evaluate(self, learner: Learner, step: int, prefix: str, report: Report) -> None:
        self._label(learner, step, "held out")
        with report.timed("evaluation"):
            played = list(self.tasks.evaluate(self.source(learner), self.settings, self.seed))
        report.judge([rollout for rollout in played if not rollout.dropped], prefix)
        faults = self.source(learner).faults.take()
        if played:
            report.count_faults(faults, prefix)

    def _label(self, learner: Learner, step: int, split: str) -> None:
        if isinstance(source := self.source(learner), RecordedRollouts):
            source.labels = {"step": step, "split": split}
