"""The skills that a trainer lends to one rollout of a graph, where `SkillsMiddleware` runs them."""

from collections.abc import Sequence

from langchain_core.messages import ToolMessage

from agentmw.chunks.skills.library import Library
from agentmw.chunks.skills.running import Issued
from agentmw.chunks.skills.skill import Skill
from agentmw.chunks.skills.usage import PREFIX, SkillStep, SkillUsage
from agentmw.envs.protocol import Outcome
from agentmw.failures import has_failed
from agentmw.messages import text_of


class Loan(Library):
    """Unless they are offered `as_tools`, its skills go on unasked from the policy's actions."""

    def __init__(self, skills: Sequence[Skill], *, as_tools: bool) -> None:
        self._skills, self.as_tools = {skill.name: skill for skill in skills}, as_tools
        self.usage = SkillUsage(frozenset(PREFIX + skill.name for skill in skills if as_tools))
        self._running: dict[str | None, tuple[str, Issued]] = {}

    def released(self, skill: str, issued: Issued, after: str) -> None:
        """`after` is the id of the policy's call that started the skill."""
        self.usage.use(skill, issued.subskill)
        self._running[issued.action.call_id] = after, issued

    def answered(self, result: ToolMessage) -> None:
        if running := self._running.pop(result.tool_call_id, None):
            after, issued = running
            outcome = Outcome(text_of(result.content), failed=has_failed(result))
            self.usage.add(after, SkillStep(issued.action, outcome, issued.first))
