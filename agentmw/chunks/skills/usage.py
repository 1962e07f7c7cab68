"""What skills did in one rollout, in an environment or in a graph."""

from dataclasses import dataclass, field

from agentmw.chunks.skills.record import Refusal, SkillError
from agentmw.envs.protocol import Action, Outcome

PREFIX = "skill_"
"""Before a skill's name, that of its tool."""


@dataclass(frozen=True)
class SkillStep:
    action: Action
    outcome: Outcome
    first: bool
    """It starts a chunk."""


@dataclass
class SkillUsage:
    offered: frozenset[str]
    """The names of the tools that are skills."""
    steps: dict[str | None, list[SkillStep]] = field(default_factory=dict)
    """By the id of the policy's call that ran the skill, or that the skill went on from."""
    used: list[str] = field(default_factory=list)
    faults: list[Refusal] = field(default_factory=list)

    def use(self, *names: str) -> None:
        self.used = list(dict.fromkeys([*self.used, *names]))

    def add(self, call_id: str | None, step: SkillStep) -> None:
        self.steps.setdefault(call_id, []).append(step)

    def blame(self, name: str, error: SkillError) -> None:
        self.faults.append(Refusal(name, error.stage, error.reason))
        self.used = [other for other in self.used if other != name]

    def fault(self, name: str) -> str | None:
        return next((fault.reason for fault in self.faults if fault.skill == name), None)
