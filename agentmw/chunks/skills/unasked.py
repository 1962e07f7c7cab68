"""When a skill that nobody called may go on from the policy's last actions, and with which action."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from agentmw.chunks.skills.holes import fill, hole, holes
from agentmw.chunks.skills.record import Logged
from agentmw.chunks.skills.replay import matched
from agentmw.chunks.skills.resolving import resolve
from agentmw.chunks.skills.running import Program, program
from agentmw.chunks.skills.skill import Skill
from agentmw.envs.protocol import Action

AGREEMENT = 0.8
"""Unasked, a skill takes its next action only if this share of the logged runs that got as far took it."""

LegalActions: TypeAlias = Callable[[], Sequence[Action] | None]


def openings(
    skills: Mapping[str, Skill], past: Sequence[Logged], legal: LegalActions = lambda: None
) -> Iterator[tuple[Skill, dict[str, Any], Sequence[Logged]]]:
    """The skills that begin as `past` ends, longest overlap first, with their known arguments and overlap."""
    found = []
    for skill in skills.values():
        code = program(skill, skills)
        for size in range(1, min(len(code.outline) - code.straight, len(past)) + 1):
            fit, values = matched(code, past, len(past) - size)
            if fit == size and _agreed(skill, code, size):
                found.append((size, skill, code, values))
    for size, skill, code, values in sorted(found, key=lambda opening: -opening[0]):
        known = {name: values[name] for name in skill.required if name in values}
        if not code.straight:
            # Code that branches could take a wrong turn on an argument that it does not have.
            pattern = Action("", {name: hole(name) for name in skill.required})
            if whole := resolve(fill(pattern, known), past, None):
                yield skill, whole.args, past[-size:]
            continue
        following = fill(code.outline[size], values)
        reads = not set(holes(following)) <= set(skill.required)
        if reads or resolve(following, past, legal()):  # saves opening a sandbox
            yield skill, known, past[-size:]


def certain(
    skill: Skill,
    code: Program,
    index: int,
    pattern: Action,
    past: Sequence[Logged],
    legal: LegalActions = lambda: None,
) -> Action | None:
    """The skill's action at `index`, if the logs back it and only one action fits its `pattern`."""
    return resolve(pattern, past, legal()) if _agreed(skill, code, index) else None


def _agreed(skill: Skill, code: Program, index: int) -> bool:
    """Whether the logs back the action at `index`. One that follows a check of a result needs no more."""
    if index in code.guarded or index >= len(skill.seen):
        return True
    return skill.seen[index] >= AGREEMENT * skill.seen[index - 1]
