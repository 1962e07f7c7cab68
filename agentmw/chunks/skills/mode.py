"""Skill mode: an environment in which skills act for the policy, and every primitive action is logged."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from agentmw.chunks.skills.reading import Halt
from agentmw.chunks.skills.record import Logged, Refusal, SkillError
from agentmw.chunks.skills.replay import follow
from agentmw.chunks.skills.running import Issued, program
from agentmw.chunks.skills.skill import Skill
from agentmw.chunks.skills.unasked import certain, openings
from agentmw.chunks.skills.usage import PREFIX, SkillStep, SkillUsage
from agentmw.envs.protocol import Acted, Action, Environment, Outcome
from agentmw.envs.wrapper import Wrapper
from agentmw.errors import AgentmwError, require_positive
from agentmw.messages import ToolSchema

logger = logging.getLogger(__name__)


class WithSkills(Wrapper):
    """An environment in which skills act for the policy. Call `carry_on` after each reply's actions.

    `chunks` holds every action, `used` the names of the skills that acted, and `faults` those stopped.

    Args:
        env: Where they act.
        skills: As `Library.retrieve` gives them.
        as_tools: Offer them as tools, which run only when they are called.
        max_actions: The most actions that one skill may take.
    """

    def __init__(
        self, env: Environment, skills: Sequence[Skill], *, as_tools: bool = False, max_actions: int = 24
    ) -> None:
        super().__init__(env)
        require_positive(max_actions=max_actions)
        self._skills, self._max_actions = {skill.name: skill for skill in skills}, max_actions
        for skill in skills:
            if missing := [name for name in skill.calls if name not in self._skills]:
                raise AgentmwError(f"{skill.name} calls {missing[0]}. Pass that too, as `retrieve` does.")
        self._offered = {PREFIX + skill.name: skill for skill in skills if as_tools}
        if clash := [name for tool in env.tools if (name := tool["function"]["name"]) in self._offered]:
            raise AgentmwError(f"The environment already has a tool named {clash[0]}. Rename the skill.")
        self.tools = [*env.tools, *map(_as_tool, self._offered.values())]
        self.forking = "none"
        self.chunks: list[list[Acted]] = []
        self.usage = SkillUsage(frozenset(self._offered))
        self._past: list[Acted] = []
        self._in_reply = False
        self._last_call: str | None = None

    @property
    def used(self) -> list[str]:
        return self.usage.used

    @property
    def faults(self) -> list[Refusal]:
        return self.usage.faults

    def step(self, action: Action) -> Outcome:
        self._last_call = action.call_id
        if skill := self._offered.get(action.tool):
            self._in_reply = False
            return self._call(skill, action.args)
        first, self._in_reply = not self._in_reply, True
        return self._take(action, first).outcome

    async def astep(self, action: Action) -> Outcome:
        return await asyncio.to_thread(self.step, action)

    def carry_on(self) -> list[list[Acted]]:
        """End the policy's chunk, and let a skill that begins with its last actions go on from there.

        Returns what was added: first to the policy's chunk, which may be nothing, and then further chunks.
        """
        acted, self._in_reply = self._in_reply, False
        if not acted or self._offered or self._past[-1].outcome.failed or self._past[-1].outcome.done:
            return []
        chunk, size, before = len(self.chunks) - 1, len(self.chunks[-1]), len(self._past)
        for skill, known, logged in openings(self._skills, self._logged(), self.inner.legal_actions):
            self._run(skill, known, logged)
            if len(self._past) > before:
                return [self.chunks[chunk][size:], *(list(added) for added in self.chunks[chunk + 1 :])]
        return []

    def legal_actions(self) -> Sequence[Action] | None:
        """A list could not hold every call of a skill."""
        return None if self._offered else self.inner.legal_actions()

    def fork(self) -> Environment:
        raise AgentmwError("Skill mode logs one episode and cannot fork. Fork its `inner`, and wrap that.")

    def _take(self, action: Action, first: bool) -> Acted:
        anchor = self._past[-1].outcome.observation if self._past else self.task
        acted = Acted(action, anchor, self.inner.step(action))
        if first:
            self.chunks.append([])
        self.chunks[-1].append(acted)
        self._past.append(acted)
        return acted

    def _logged(self) -> list[Logged]:
        return [(acted.action, acted.outcome.observation) for acted in self._past if not acted.outcome.failed]

    def _call(self, skill: Skill, arguments: dict[str, Any]) -> Outcome:
        start = len(self._past)
        last = self._past[-1].outcome if self._past else Outcome("")
        if misfit := skill.misfit(arguments):
            return replace(last, observation=misfit, failed=True, raw=None)
        stopped = self._run(skill, arguments, [])
        lines = [f"{acted.action.key}\n{acted.outcome.observation}" for acted in self._past[start:]]
        last = self._past[-1].outcome if self._past else last
        if stopped and not last.done:
            return replace(
                last, observation="\n".join([*lines, f"Stopped: {stopped}"]), failed=True, raw=None
            )
        return replace(last, observation="\n".join(lines), failed=bool(lines) and last.failed, raw=None)

    def _run(self, skill: Skill, known: dict[str, Any], logged: Sequence[Logged]) -> str | None:
        """Run the skill on from the `logged` steps, and say why it stopped early, if it did."""
        code, start = program(skill, self._skills), len(self._past)

        def onward(issued: Issued) -> Logged:
            taken = len(self._past) - start
            if self._past and self._past[-1].outcome.done:
                raise Halt("The task had ended.")
            if taken == self._max_actions:
                reason = f"It went on after {taken} actions."
                raise Halt(reason) if code.straight else SkillError("run", reason)
            action: Action | None = issued.action
            if logged:
                index, legal = len(logged) + taken, self.inner.legal_actions
                action = certain(skill, code, index, issued.action, self._logged(), legal)
            if action is None:
                raise Halt("Its next action is not certain.")
            self.usage.use(skill.name, issued.subskill)
            outcome = self._take(action, issued.first).outcome
            self.usage.add(self._last_call, SkillStep(action, replace(outcome, raw=None), issued.first))
            if outcome.failed:
                raise Halt("Its last action failed.")
            return action, outcome.observation

        if fault := self.usage.fault(skill.name):
            return fault
        try:
            follow(skill, code, known, logged, onward)
        except Halt as halt:
            return str(halt)
        except SkillError as error:
            logger.warning("The skill %s was stopped: %r", skill.name, error.reason)
            self.usage.blame(skill.name, error)
            return error.reason
        return None


def _as_tool(skill: Skill) -> ToolSchema:
    description = f"{skill.description} ({skill.kind}, {skill.standing})"
    function = {"name": PREFIX + skill.name, "description": description, "parameters": skill.parameters}
    return {"type": "function", "function": function}
